# The providers' plug-ins. Each is built only if it is told where its SDK is, and finds that library there when it
# is loaded. They are built apart from Tercel's library, so that a build folder offers them only through
# TERCEL_PROVIDER_PATH, and installed beside it.
set(TERCEL_WEBGPU "" CACHE PATH "Builds the WebGPU provider: a prefix with wgpu-native, wgpu.h and webgpu.h")
set(TERCEL_OPENVINO "" CACHE PATH "Builds the OpenVINO provider: the folder of its Python package, or its runtime")

add_custom_target(tercel_providers)
function(tercel_plugin name prefix header)
  find_path(include_folder ${header} PATHS ${prefix}/include PATH_SUFFIXES webgpu NO_DEFAULT_PATH NO_CACHE REQUIRED)
  list(TRANSFORM ARGN PREPEND ${prefix}/ OUTPUT_VARIABLE patterns)
  file(GLOB libraries ${patterns})
  if(NOT libraries)
    message(FATAL_ERROR "The ${name} provider needs one of: ${patterns}")
  endif()
  list(GET libraries 0 library)
  add_library(tercel_${name} MODULE src/providers/${name}/${name}.cpp)
  target_include_directories(tercel_${name} PRIVATE src)
  target_include_directories(tercel_${name} SYSTEM PRIVATE ${include_folder})
  target_compile_options(tercel_${name} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  target_link_libraries(tercel_${name} PRIVATE tercel ${library})
  set_target_properties(tercel_${name} PROPERTIES PREFIX lib INSTALL_RPATH_USE_LINK_PATH ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/providers)
  add_dependencies(tercel_providers tercel_${name})
  install(TARGETS tercel_${name} DESTINATION $<IF:$<BOOL:${SKBUILD}>,tercel,$<IF:$<BOOL:${WIN32}>,${CMAKE_INSTALL_BINDIR},${CMAKE_INSTALL_LIBDIR}>>)
endfunction()

include(GNUInstallDirs)
if(TERCEL_WEBGPU)
  tercel_plugin(webgpu ${TERCEL_WEBGPU} wgpu.h lib/libwgpu_native.so lib/libwgpu_native.dylib lib/wgpu_native.dll.lib)
endif()
if(TERCEL_OPENVINO)
  tercel_plugin(openvino ${TERCEL_OPENVINO} openvino/c/openvino.h libs/*openvino_c.* lib/*/*openvino_c.*)
endif()
