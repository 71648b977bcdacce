# Finds what the engine's libraries link, both for this build and for a project that uses the
# installed ones. What is missing is listed in lockstep_lacks.
set(lockstep_lacks "")
find_package(Threads QUIET)
find_package(PkgConfig QUIET)
if(NOT Threads_FOUND OR NOT PKG_CONFIG_FOUND)
  set(lockstep_lacks "threads or pkg-config")
  return()
endif()

# Adds a module of pkg-config to lockstep_lacks, with the version that is there if that is too old.
macro(lockstep_note_lack wanted)
  string(REGEX REPLACE ">=.*" "" lockstep_name ${wanted})
  execute_process(COMMAND ${PKG_CONFIG_EXECUTABLE} --modversion ${lockstep_name} ERROR_QUIET
                  OUTPUT_VARIABLE lockstep_version OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(lockstep_version AND NOT lockstep_name STREQUAL "${wanted}")
    list(APPEND lockstep_lacks "${wanted} (${lockstep_version} is installed, which is too old)")
  else()
    list(APPEND lockstep_lacks ${wanted})
  endif()
endmacro()

foreach(lockstep_module fmt nlohmann_json libutf8proc libxxhash libhwy>=1.0.3)
  string(REGEX REPLACE "^([a-z0-9_]+).*" "lockstep_\\1" lockstep_prefix ${lockstep_module})
  pkg_check_modules(${lockstep_prefix} QUIET IMPORTED_TARGET ${lockstep_module})
  if(NOT ${lockstep_prefix}_FOUND)
    lockstep_note_lack(${lockstep_module})
  endif()
endforeach()

# The archive spares the program a dependency, but Debian's cannot go into a shared library.
if(CMAKE_POSITION_INDEPENDENT_CODE)
  find_library(lockstep_boost_context NAMES boost_context)
else()
  find_library(lockstep_boost_context NAMES libboost_context.a boost_context)
endif()
if(NOT lockstep_boost_context)
  list(APPEND lockstep_lacks Boost.Context)
elseif(NOT TARGET lockstep::boost_context)
  add_library(lockstep::boost_context UNKNOWN IMPORTED)
  set_target_properties(lockstep::boost_context PROPERTIES IMPORTED_LOCATION ${lockstep_boost_context})
endif()
