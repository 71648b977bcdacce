# Adds the GPU to lockstep_kernels if there is a CUDA Toolkit. The simulator is always there.
option(LOCKSTEP_CUDA "Use the CUDA Toolkit if it is found" ON)
if(LOCKSTEP_CUDA AND NOT LOCKSTEP_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  find_package(CUDAToolkit 12.0 QUIET)
endif()
if(NOT LOCKSTEP_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  target_sources(lockstep_kernels PRIVATE kernels/cuda/no_gpu.cc)
  return()
endif()

# The arithmetic depends on the first line. Later GPUs compile the PTX themselves.
set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE}
    -fmad=false -ftz=false -prec-div=true -prec-sqrt=true
    -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]
    -std=c++20 -O2 --expt-relaxed-constexpr -diag-suppress=554 -Xptxas=-v -ccbin=${CMAKE_CXX_COMPILER}
    -I${PROJECT_SOURCE_DIR})
if(CMAKE_POSITION_INDEPENDENT_CODE)
  list(APPEND nvcc -Xcompiler=-fPIC)
endif()
set(source ${PROJECT_SOURCE_DIR}/kernels/cuda/gpu/entrances.cu)
set(object ${PROJECT_BINARY_DIR}/entrances.o)

# nvcc refuses a compiler that is newer than itself, which must not cost the rest of the build.
if(NOT DEFINED CACHE{LOCKSTEP_NVCC_FAILS})
  file(WRITE ${PROJECT_BINARY_DIR}/trial.cu "#include <variant>\n__global__ void Trial() {}\n")
  execute_process(COMMAND ${nvcc} -c trial.cu -o trial.o WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
                  RESULT_VARIABLE failed OUTPUT_FILE trial.log ERROR_FILE trial.log)
  set(LOCKSTEP_NVCC_FAILS ${failed} CACHE INTERNAL "")
endif()
if(LOCKSTEP_NVCC_FAILS)
  message(WARNING "nvcc does not work with ${CMAKE_CXX_COMPILER}, so this build has no GPU. "
                  "See ${PROJECT_BINARY_DIR}/trial.log")
  set_source_files_properties(kernels/cuda/no_gpu.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
      COMPILE_DEFINITIONS LOCKSTEP_NVCC_REJECTS="${CMAKE_CXX_COMPILER_ID}-${CMAKE_CXX_COMPILER_VERSION}")
  target_sources(lockstep_kernels PRIVATE kernels/cuda/no_gpu.cc)
  return()
endif()

# Its log has each kernel's registers and spills, and nvcc/ keeps the PTX.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/nvcc)
add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
                   COMMAND sh -c [["$@" 2>entrances.log || ! cat entrances.log]] sh
                           ${nvcc} --keep --keep-dir=nvcc -MD -MF ${object}.d -c ${source} -o ${object})
file(GLOB sources CONFIGURE_DEPENDS kernels/cuda/gpu/*.cc)
target_sources(lockstep_kernels PRIVATE ${sources} ${object})
target_link_libraries(lockstep_kernels PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
target_compile_definitions(lockstep_kernels PRIVATE LOCKSTEP_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
set(lockstep_has_cuda ON)
