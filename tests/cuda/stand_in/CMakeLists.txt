# One library under each of NVIDIA's names: the driver's in stand_in/driver, the others laid out as the wheels.
find_library(TERCEL_CUBLASLT libcublasLt.so.13 HINTS ${TERCEL_CUDA}/cu13/lib NO_DEFAULT_PATH)
if(NOT TERCEL_CUBLASLT)
  return()
endif()
set(root ${PROJECT_BINARY_DIR}/stand_in)
add_library(tercel_cuda_stand_in MODULE EXCLUDE_FROM_ALL cublas.cpp cudnn.cpp driver.cpp kernels.cpp)
set_target_properties(tercel_cuda_stand_in PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${root})
target_link_libraries(tercel_cuda_stand_in PRIVATE tercel_cuda_headers ${TERCEL_CUBLASLT} ${CMAKE_DL_LIBS})
target_link_options(tercel_cuda_stand_in PRIVATE LINKER:-Bsymbolic LINKER:--disable-new-dtags)
# cuDNN offers the engines that it compiles at run time only if the driver has these. It calls none to do so.
# NVRTC asks for the export table, and without one keeps no cache.
foreach(name CtxGetCurrent CtxGetLimit CtxPopCurrent CtxPushCurrent GetErrorName GetExportTable KernelGetAttribute
    KernelSetAttribute LaunchCooperativeKernel LaunchKernelEx LibraryGetKernel LibraryLoadData LibraryLoadFromFile
    LibraryUnload LinkAddData LinkComplete LinkCreate LinkDestroy OccupancyMaxPotentialClusterSize StreamGetCtx)
  target_link_options(tercel_cuda_stand_in PRIVATE LINKER:--defsym=cu${name}=stand_in_unsupported)
endforeach()
target_compile_options(tercel_cuda_stand_in PRIVATE -Wall -Wextra -fopenmp-simd)
target_compile_definitions(tercel_cuda_stand_in PRIVATE
  STAND_IN_WHEELS="${TERCEL_CUDA}" STAND_IN_CACHE="${root}/compiled"
  STAND_IN_COMPILER="c++ -std=c++17 -w -Og -ffp-contract=off -fwrapv -shared -fPIC -nostdlib -Wl,--no-as-needed -l:libm.so.6 -l:libgcc_s.so.1")
foreach(name driver/libcuda.so.1 nvidia/cudnn/lib/libcudnn.so.9 nvidia/cu13/lib/libcublasLt.so.13
    nvidia/cu13/lib/libnvrtc.so.13 nvidia/cu13/lib/libnvrtc-builtins.so.13.0)
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${root}/${folder})
  file(CREATE_LINK ${root}/libtercel_cuda_stand_in.so ${root}/${name} SYMBOLIC)
endforeach()
