# What `cmake --install` and CPack ship. All of it still works if the prefix is moved.
install(TARGETS lockstep)
if(TARGET lockstep-mpi)
  install(TARGETS lockstep-mpi)
endif()

# The program finds these by their paths in a checkout.
set(data ${CMAKE_INSTALL_DATADIR}/lockstep)
install(DIRECTORY golden/data DESTINATION ${data}/golden)
install(DIRECTORY python DESTINATION ${data}
        REGEX "(_test\\.py|/conftest\\.py|/testing|/__pycache__|/dist|/python/\\..*)$" EXCLUDE)
if(SKBUILD)
  return()  # The wheel is for running checks, and not for linking.
endif()
install(FILES README.md LICENSE TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs TYPE DOC)

install(FILES adapter/lockstep_adapter.h TYPE INCLUDE)

# engine/engine.h, and the headers of the types that it names.
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/lockstep)
install(DIRECTORY base model kernels engine DESTINATION ${headers} FILES_MATCHING PATTERN *.h
        REGEX "/(test_[a-z]+\\.h|kernels/cpu|kernels/cuda)$" EXCLUDE
        REGEX "/base/(janitor|memory_gauge|signals|supervisor)\\.h$" EXCLUDE)
install(TARGETS lockstep_model lockstep_kernels lockstep_engine EXPORT lockstep
        INCLUDES DESTINATION ${headers})

include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-targets.cmake DESTINATION ${package})
configure_file(cmake/lockstep-config.cmake.in package/lockstep-config.cmake @ONLY)
write_basic_package_version_file(package/lockstep-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package})
install(FILES cmake/engine_dependencies.cmake DESTINATION ${package})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "The lockstep authors")
set(CPACK_PACKAGE_DESCRIPTION
    "Checks and measures inference engines without the weights, and serves chat clients.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS python3-venv)
# For mpirun, and for linking the engine.
set(suggested openmpi-bin cmake g++ pkgconf libboost-context-dev libfmt-dev libhwy-dev
              libutf8proc-dev libxxhash-dev nlohmann-json3-dev)
list(JOIN suggested ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
include(CPack)
