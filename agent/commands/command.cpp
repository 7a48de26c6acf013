#include "agent/commands/command.hpp"
