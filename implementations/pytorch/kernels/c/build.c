#include "vector.h"

#define QUOTED(text) #text
#define TEXT(macro) QUOTED(macro)

#ifdef __clang__
#define COMPILER "Clang " TEXT(__clang_major__) "." TEXT(__clang_minor__)
#else
#define COMPILER "GCC " TEXT(__GNUC__) "." TEXT(__GNUC_MINOR__)
#endif

EXPORTED const char *build_description(void) { return TEXT(LANES) " lanes, " COMPILER; }
