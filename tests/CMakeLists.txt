find_package(doctest REQUIRED)

# Test code runs once, so compile time matters more than its speed.
add_compile_options(-O0)
add_library(doctest_main OBJECT doctest_main.cpp)

# One doctest program for each code folder.
foreach(folder core cursor sinks agent)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE rowcall_${folder} doctest_main doctest::doctest)
  add_test(NAME ${folder} COMMAND ${folder}_tests)
endforeach()
