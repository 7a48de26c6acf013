#include "cursor/table_shape.hpp"
