# Registers with CTest what scripts/test runs by default: each C++ test, and the Python tests as one.
enable_testing()
include(GoogleTest)
gtest_discover_tests(lockstep_tests TEST_FILTER "-Full*" DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     DISCOVERY_TIMEOUT 60)
add_test(NAME python COMMAND ${PROJECT_SOURCE_DIR}/scripts/pytest --build=${PROJECT_BINARY_DIR})
set_tests_properties(python PROPERTIES RUN_SERIAL ON TIMEOUT 3600)
