#pragma once

// Lua is built as C++ here, and its own headers know its linkage. <lua.hpp> would force that of C.
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
