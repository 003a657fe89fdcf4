file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_executable(tercel_cli ${sources})
set_target_properties(tercel_cli PROPERTIES OUTPUT_NAME tercel)
target_compile_options(tercel_cli PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# Nothing here is hot, and the option and JSON libraries compile twice as fast this way.
target_compile_options(tercel_cli PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_definitions(tercel_cli PRIVATE FMT_HEADER_ONLY)
target_link_libraries(tercel_cli PRIVATE tercel tercel::cli11 tercel::fmt tercel::json)
