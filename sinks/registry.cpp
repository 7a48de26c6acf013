#include "sinks/registry.hpp"
