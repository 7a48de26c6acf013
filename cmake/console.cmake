# Puts the console's page into the binary: each file becomes a path and a raw string literal.
file(GLOB console_files CONFIGURE_DEPENDS agent/http/console/*.html agent/http/console/*.css
  agent/http/console/*.js agent/http/console/*.svg)
list(FILTER console_files EXCLUDE REGEX "/types\\.js$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${console_files})

set(console_entries "")
foreach(path ${console_files})
  cmake_path(GET path FILENAME name)
  file(READ ${path} content)
  string(APPEND console_entries "{\"/${name}\", R\"embedded(${content})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/console_files.inc CONTENT "@console_entries@" @ONLY)
set_property(SOURCE agent/http/console_files.cpp PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
