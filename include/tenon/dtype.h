/*
 * The types of array elements. The struct and the codes equal DLPack's DLDataType.
 */

/* Generated from src/capi/region/dtype.rs by `make headers`. Do not edit. */

#ifndef TENON_DTYPE_H
#define TENON_DTYPE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/export.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * An element is `lanes` numbers of `bits` bits each, and fills whole bytes. A float is
 * {TENON_DTYPE_FLOAT, 32, 1}.
 */
typedef struct tenon_dtype {
    /** A TENON_DTYPE_* constant, or one of DLPack's codes 7 to 17, for its narrow floats. */
    uint8_t code;
    /** The width of one number. */
    uint8_t bits;
    /** 0 means 1. */
    uint16_t lanes;
} tenon_dtype;

/** A signed integer. */
static const uint8_t TENON_DTYPE_INT = 0;
#define TENON_DTYPE_INT TENON_LITERAL(0)

/** An unsigned integer. */
static const uint8_t TENON_DTYPE_UINT = 1;
#define TENON_DTYPE_UINT TENON_LITERAL(1)

/** An IEEE 754 binary float. */
static const uint8_t TENON_DTYPE_FLOAT = 2;
#define TENON_DTYPE_FLOAT TENON_LITERAL(2)

/** A bfloat16. */
static const uint8_t TENON_DTYPE_BFLOAT = 4;
#define TENON_DTYPE_BFLOAT TENON_LITERAL(4)

/** Two floats, which `bits` counts together. */
static const uint8_t TENON_DTYPE_COMPLEX = 5;
#define TENON_DTYPE_COMPLEX TENON_LITERAL(5)

/** A truth value, usually of 8 bits. */
static const uint8_t TENON_DTYPE_BOOL = 6;
#define TENON_DTYPE_BOOL TENON_LITERAL(6)

#ifdef __cplusplus
}
#endif

#endif /* TENON_DTYPE_H */
