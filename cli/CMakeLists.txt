file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_executable(tercel_cli ${sources})
set_target_properties(tercel_cli PROPERTIES OUTPUT_NAME tercel)
target_compile_options(tercel_cli PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# Nothing here is hot, and the option and JSON libraries compile twice as fast this way.
target_compile_options(tercel_cli PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_definitions(tercel_cli PRIVATE FMT_HEADER_ONLY)
target_link_libraries(tercel_cli PRIVATE tercel tercel::cli11 tercel::fmt tercel::json)

# Only the command links libcsv, whose licence is the LGPL. The archive keeps a wheel free of the system.
find_path(TERCEL_CSV_INCLUDE csv.h)
find_library(TERCEL_CSV NAMES libcsv.a csv)
if(TERCEL_CSV_INCLUDE AND TERCEL_CSV)
  target_include_directories(tercel_cli SYSTEM PRIVATE ${TERCEL_CSV_INCLUDE})
  target_link_libraries(tercel_cli PRIVATE ${TERCEL_CSV})
  set_source_files_properties(csv_file.cpp PROPERTIES COMPILE_DEFINITIONS TERCEL_HAS_CSV)
else()
  message(WARNING "libcsv is not installed: `tercel run` will refuse CSV files")
endif()
