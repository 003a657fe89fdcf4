# The library that takes ONNX Runtime's place. It holds the whole engine, so that the switch is one file.
set(ort_minor 32)  # The newest ONNX Runtime that it stands for is 1.32, with API version 32.

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_library(tercel_ort_entries OBJECT ${sources})
target_include_directories(tercel_ort_entries PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_compile_definitions(tercel_ort_entries PRIVATE TERCEL_BUILDING TERCEL_ORT_MINOR=${ort_minor})
target_compile_options(tercel_ort_entries PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
target_link_libraries(tercel_ort_entries PRIVATE tercel::json)

add_library(tercel_onnxruntime SHARED)
target_link_libraries(tercel_onnxruntime PRIVATE tercel_ort_entries ${TERCEL_LAYERS})
set_target_properties(tercel_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/onnxruntime RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/onnxruntime)

if(WIN32)
  set_target_properties(tercel_onnxruntime PROPERTIES PREFIX "")
elseif(NOT ANDROID)
  set_target_properties(tercel_onnxruntime PROPERTIES SOVERSION 1)
endif()

if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  # A linked program asks for the ELF version of the exact release that it was built with. The loader wants that
  # version defined, and then accepts a symbol that has none; so every release gets an empty one.
  set(script "TERCEL { local: _Z*; tercel_*; };\n")
  foreach(minor RANGE ${ort_minor})
    foreach(patch RANGE 9)
      string(APPEND script "VERS_1.${minor}.${patch} {};\n")
    endforeach()
  endforeach()
  set(script_file ${CMAKE_CURRENT_BINARY_DIR}/versions.map)
  file(CONFIGURE OUTPUT ${script_file} CONTENT "${script}")
  set_target_properties(tercel_onnxruntime PROPERTIES LINK_DEPENDS ${script_file})
  # nodelete: clients unload the library while its threads are asleep.
  target_link_options(tercel_onnxruntime PRIVATE
    LINKER:--version-script=${script_file},--exclude-libs,ALL,--no-undefined,-z,nodelete)
endif()

# A folder of its own, so that installing Tercel switches no program that did not ask.
include(GNUInstallDirs)
install(TARGETS tercel_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR}/tercel-onnxruntime COMPONENT onnxruntime)

if(TERCEL_TESTS)
  add_executable(tercel_ort_signatures EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/clients/cpp/signatures.cpp)
  target_link_libraries(tercel_ort_signatures PRIVATE tercel_ort_entries tercel)
endif()
