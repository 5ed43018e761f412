# Tandem::sdk     The headers. A plugin needs nothing else.
# Tandem::core    libtandem.so, for a program that embeds Tandem.
# Tandem::check   libtandem_check.so, for a program that calls the checker.
# Tandem::tandem  The command, for tests.
if(TARGET Tandem::sdk)
  return()
endif()
get_filename_component(_tandem_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_tandem_prefix "${_tandem_prefix}/../../.." ABSOLUTE)

add_library(Tandem::sdk INTERFACE IMPORTED)
set_target_properties(Tandem::sdk PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_tandem_prefix}/include")
# CMake refuses a C++ feature in a project that has only C.
if(CMAKE_CXX_COMPILER_LOADED)
  set_target_properties(Tandem::sdk PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()

# The core needs the C++ runtime that lies beside it, which may be newer than the one that the linker sees.
add_library(Tandem::core SHARED IMPORTED)
set_target_properties(Tandem::core PROPERTIES
  IMPORTED_LOCATION "${_tandem_prefix}/lib/libtandem.so"
  IMPORTED_SONAME libtandem.so
  INTERFACE_LINK_LIBRARIES Tandem::sdk
  INTERFACE_LINK_OPTIONS "LINKER:--allow-shlib-undefined")

add_library(Tandem::check SHARED IMPORTED)
set_target_properties(Tandem::check PROPERTIES
  IMPORTED_LOCATION "${_tandem_prefix}/lib/libtandem_check.so"
  IMPORTED_SONAME libtandem_check.so
  INTERFACE_LINK_LIBRARIES Tandem::core)

add_executable(Tandem::tandem IMPORTED)
set_target_properties(Tandem::tandem PROPERTIES IMPORTED_LOCATION "${_tandem_prefix}/bin/tandem")
unset(_tandem_prefix)
