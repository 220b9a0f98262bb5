/*
 * How the functions are linked, and how the constants are declared.
 *
 * Define TENON_STATIC to use the static library, as CMake's tenon::static does. Only Windows needs
 * it: there the functions are otherwise imported from the DLL.
 */

#ifndef TENON_EXPORT_H
#define TENON_EXPORT_H

#if defined(TENON_STATIC)
#define TENON_API
#elif defined(_WIN32)
#define TENON_API __declspec(dllimport)
#elif defined(__GNUC__)
/* This keeps the functions linkable inside `#pragma GCC visibility push(hidden)`. */
#define TENON_API __attribute__((visibility("default")))
#else
#define TENON_API
#endif

/*
 * Each constant is declared twice, with one value. C and C++ use the macro, which works in `#if`,
 * in `case` and in initialisers. Generators of bindings use the `static const`, which has the type.
 * bindgen would prefer the macro and guess its type, but it skips one that calls another.
 */
#define TENON_LITERAL(number) number

#endif /* TENON_EXPORT_H */
