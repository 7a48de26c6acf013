find_package(doctest REQUIRED)

# Test code runs once, so compile time matters more than its speed.
add_compile_options(-O0)
# Test files are free to give their helpers the same names.
set(CMAKE_UNITY_BUILD OFF)
add_precompiled_headers(doctest_main doctest_main.cpp)

# One doctest program for each code folder.
foreach(folder core cursor sinks agent)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE rowcall_${folder} doctest_main doctest::doctest)
  target_precompile_headers(${folder}_tests REUSE_FROM doctest_main)
  add_test(NAME ${folder} COMMAND ${folder}_tests)
endforeach()

# Debian's pytest and psycopg2 belong to the system's Python, whichever comes first on the PATH.
set(ROWCALL_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that has pytest and psycopg2")
add_test(NAME e2e
  COMMAND ${ROWCALL_TEST_PYTHON} -m pytest -q -n 3 --dist loadfile --durations 10
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/e2e)
set_tests_properties(e2e PROPERTIES ENVIRONMENT ROWCALL_BINARY=$<TARGET_FILE:rowcall> TIMEOUT 3600)
