# Each dependency is the system's if it has one, and else a pinned release that is fetched.
include(FetchContent)

find_package(Threads REQUIRED)

# Makes the target tercel::<name> for a library that is used only through its headers.
function(tercel_find_headers name header repository tag)
  if(TARGET tercel::${name})
    return()
  endif()
  find_path(TERCEL_${name}_INCLUDE ${header})
  set(folder ${TERCEL_${name}_INCLUDE})
  if(NOT folder AND CMAKE_CROSSCOMPILING AND EXISTS /usr/include/${header})
    # The build machine's copy serves any target, but the C library's headers beside it must stay out of sight.
    set(folder ${PROJECT_BINARY_DIR}/headers)
    cmake_path(GET header PARENT_PATH own)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK /usr/include/${own} ${folder}/${own} SYMBOLIC)
  elseif(NOT folder)
    # SOURCE_SUBDIR names a folder with no CMakeLists.txt, so that the library's own build is not added.
    FetchContent_Declare(${name}
      GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON SOURCE_SUBDIR no-build)
    FetchContent_MakeAvailable(${name})
    set(folder ${${name}_SOURCE_DIR}/include)
  endif()
  add_library(tercel::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(tercel::${name} INTERFACE ${folder})
endfunction()

tercel_find_headers(fast_float fast_float/fast_float.h fastfloat/fast_float v3.9.0)
tercel_find_headers(fmt fmt/format.h fmtlib/fmt 9.1.0)
tercel_find_headers(protozero protozero/pbf_reader.hpp mapbox/protozero v1.7.1)
if(TERCEL_CLI)
  tercel_find_headers(cli11 CLI/CLI.hpp CLIUtils/CLI11 v2.1.2)
endif()
if(TERCEL_CLI OR TERCEL_PYTHON OR TERCEL_ONNXRUNTIME)
  tercel_find_headers(json nlohmann/json.hpp nlohmann/json v3.11.2)
endif()

# Linked statically, so that a wheel needs nothing from the system.
if(TERCEL_NPZ)
  find_path(TERCEL_MINIZIP_INCLUDE minizip/unzip.h)
  find_library(TERCEL_MINIZIP libminizip.a)
  find_library(TERCEL_ZLIB libz.a)
  add_library(tercel::minizip INTERFACE IMPORTED GLOBAL)
  if(TERCEL_MINIZIP_INCLUDE AND TERCEL_MINIZIP AND TERCEL_ZLIB)
    target_include_directories(tercel::minizip INTERFACE ${TERCEL_MINIZIP_INCLUDE}/minizip)
    target_link_libraries(tercel::minizip INTERFACE ${TERCEL_MINIZIP} ${TERCEL_ZLIB})
    if(NOT APPLE AND NOT WIN32)  # A system's archives fit in a shared library only if it does not export their symbols.
      target_link_options(tercel::minizip INTERFACE LINKER:--exclude-libs,libminizip.a:libz.a)
    endif()
  else()
    enable_language(C)
    FetchContent_Declare(zlib
      GIT_REPOSITORY https://github.com/madler/zlib.git GIT_TAG v1.3.1 GIT_SHALLOW ON SOURCE_SUBDIR no-build)
    FetchContent_MakeAvailable(zlib)
    set(sources adler32 crc32 deflate inffast inflate inftrees trees zutil
      contrib/minizip/ioapi contrib/minizip/unzip contrib/minizip/zip)
    list(TRANSFORM sources REPLACE "(.+)" "${zlib_SOURCE_DIR}/\\1.c")
    add_library(tercel_minizip STATIC ${sources})
    set_target_properties(tercel_minizip PROPERTIES C_VISIBILITY_PRESET hidden)
    target_include_directories(tercel_minizip SYSTEM PUBLIC ${zlib_SOURCE_DIR} ${zlib_SOURCE_DIR}/contrib/minizip)
    target_link_libraries(tercel::minizip INTERFACE tercel_minizip)
  endif()
endif()

if(TERCEL_TESTS)
  find_package(GTest QUIET)
  if(NOT GTest_FOUND)
    set(INSTALL_GTEST OFF)
    set(BUILD_GMOCK OFF)
    if(EXISTS /usr/src/googletest)  # Debian's copy of the sources.
      set(FETCHCONTENT_SOURCE_DIR_GOOGLETEST /usr/src/googletest)
    endif()
    FetchContent_Declare(googletest
      GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG release-1.12.1 GIT_SHALLOW ON)
    FetchContent_MakeAvailable(googletest)
  endif()
endif()
