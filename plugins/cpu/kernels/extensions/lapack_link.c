// libtensorplug-lapack.so, which the CPU plugin opens to reach LAPACKE. That it
// is linked to LAPACKE lets the build choose the library, and shows packaging
// tools that it is needed.

// Set by the pkg-config file of a library that renames its routines.
#ifndef BLAS_SYMBOL_PREFIX
#define BLAS_SYMBOL_PREFIX
#endif

#define QUOTE(text) #text
#define EXPAND_AND_QUOTE(macro) QUOTE(macro)

const char tp_lapack_prefix[] = EXPAND_AND_QUOTE(BLAS_SYMBOL_PREFIX);
