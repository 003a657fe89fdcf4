# The static library, the pkg-config file, and the archives that `cpack` makes.
set(private_flags "")
foreach(library ${TERCEL_RE2_LIBRARY} ${TERCEL_UTF8PROC_LIBRARY} ${TERCEL_JPEG_LIBRARY} ${TERCEL_PNG_LIBRARY}
    ${TERCEL_MINIZIP} ${TERCEL_ZLIB_LIBRARY} ${TERCEL_ZLIB})
  if(library MATCHES "/lib([^/.]+)[^/]*$")
    list(APPEND private_flags -l${CMAKE_MATCH_1})
  endif()
endforeach()
if(TARGET tercel_minizip)
  list(APPEND private_flags -ltercel_minizip)
endif()
foreach(library ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  if(library MATCHES "^(stdc[+][+]|c[+][+]|m)$")
    list(APPEND private_flags -l${library})
  endif()
endforeach()
list(REMOVE_DUPLICATES private_flags)
list(JOIN private_flags " " private_flags)

if(TERCEL_STATIC)
  # The archive holds one object. A linker would take separate ones in any order, and might then keep the copy of
  # an inline function that was compiled for an instruction set that the CPU lacks.
  list(TRANSFORM TERCEL_LAYERS REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
  add_custom_command(OUTPUT tercel.o COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -o tercel.o "${objects}"
    DEPENDS ${TERCEL_LAYERS} ${objects} COMMAND_EXPAND_LISTS VERBATIM)
  add_library(tercel_static STATIC ${PROJECT_BINARY_DIR}/tercel.o)
  set_target_properties(tercel_static PROPERTIES
    OUTPUT_NAME tercel LINKER_LANGUAGE CXX ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  install(TARGETS tercel_static)
  # The libraries that were fetched, since the system lacks them.
  install(DIRECTORY ${PROJECT_BINARY_DIR}/libraries/lib/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/tercel OPTIONAL
    FILES_MATCHING PATTERN *.a)
  if(TARGET tercel_minizip)
    install(TARGETS tercel_minizip DESTINATION ${CMAKE_INSTALL_LIBDIR}/tercel)
  endif()
endif()

# Its paths are relative to itself, so that an archive may be unpacked anywhere.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
  OUTPUT_VARIABLE way_to_headers)
file(CONFIGURE OUTPUT tercel.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@way_to_headers@

Name: tercel
Description: A fast, small ONNX inference engine
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -ltercel
Libs.private: -L${libdir}/tercel @private_flags@ -pthread
]])
install(FILES ${PROJECT_BINARY_DIR}/tercel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES LICENSE TYPE DOC)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ ZIP)
  string(TOLOWER tercel-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR} CPACK_PACKAGE_FILE_NAME)
  include(CPack)
endif()
