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
  set_tests_properties(${folder} PROPERTIES LABELS unit)
endforeach()

# The store's suites once more, on its other back end.
add_test(NAME agent-postgres
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_postgres $<TARGET_FILE:agent_tests>
    --source-file=*store*,*history*,*pipeline*,*simulation*)
set_tests_properties(agent-postgres PROPERTIES ENVIRONMENT ROWCALL_TEST_STATE=postgres)

# Debian's pytest and psycopg2 belong to the system's Python, whichever comes first on the PATH.
set(ROWCALL_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that has pytest and psycopg2")
function(add_end_to_end_test name state)
  add_test(NAME ${name}
    COMMAND ${ROWCALL_TEST_PYTHON} -m pytest -q -n 3 --dist loadfile --durations 10 ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/e2e)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "ROWCALL_BINARY=$<TARGET_FILE:rowcall>;ROWCALL_TEST_STATE=${state}" TIMEOUT 3600)
endfunction()

add_end_to_end_test(e2e file)
# Between them, these use every table of the state.
add_end_to_end_test(e2e-postgres postgres
  test_changes.py test_delivery.py test_history.py test_loops.py test_steering.py test_steps.py test_timing.py)
# Only scripts/test --quick runs this, since e2e has all of it.
add_end_to_end_test(e2e-quick file
  test_cli.py test_file_sink.py test_first_reads.py test_health.py test_http_responses.py test_polling.py test_reload.py
  test_shell_sink.py test_sql_sink.py test_state_formats.py test_steering.py test_steps.py test_table_patterns.py
  test_timing.py test_webhooks.py CONFIGURATIONS quick)
set_tests_properties(e2e-quick PROPERTIES LABELS quick)
