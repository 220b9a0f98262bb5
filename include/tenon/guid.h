/*
 * GUIDs, which name regions, and their spellings.
 */

/* Generated from src/capi/region/guid.rs by `make headers`. Do not edit. */

#ifndef TENON_GUID_H
#define TENON_GUID_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Unreal's FGuid: the words A, B, C and D. Text starts with the first word's highest digit. All
 * zero stands for no GUID.
 */
typedef struct tenon_guid {
    /** In native byte order, so the struct's bytes are not those of a UUID. */
    uint32_t words[4];
} tenon_guid;

/** A way to spell a GUID. */
typedef uint32_t tenon_guid_form;

/** {00112233-4455-6677-8899-AABBCCDDEEFF}, which is the name of the GUID's region. */
static const tenon_guid_form TENON_GUID_BRACED = 0;
#define TENON_GUID_BRACED TENON_LITERAL(0)

/** ABEiM0RVZneImaq7zN3u_w, Unreal's short form. */
static const tenon_guid_form TENON_GUID_SHORT = 1;
#define TENON_GUID_SHORT TENON_LITERAL(1)

/** 00112233-4455-6677-8899-aabbccddeeff, as Python's uuid module prints it. */
static const tenon_guid_form TENON_GUID_UUID = 2;
#define TENON_GUID_UUID TENON_LITERAL(2)

/** 00112233445566778899AABBCCDDEEFF, Unreal's default. */
static const tenon_guid_form TENON_GUID_DIGITS = 3;
#define TENON_GUID_DIGITS TENON_LITERAL(3)

/** The bytes that hold any form, with its terminator. */
static const size_t TENON_GUID_TEXT_SIZE = 39;
#define TENON_GUID_TEXT_SIZE TENON_LITERAL(39)

/**
 * Makes a random GUID, which is never zero.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_SYSTEM if the system has no random bytes to give.
 */
TENON_API
tenon_status tenon_guid_generate(tenon_guid *out_guid);

/**
 * Reads any TENON_GUID_* form, with hexadecimal digits in either case. The digits may also stand
 * in parentheses or follow "urn:uuid:".
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT for any other text.
 */
TENON_API
tenon_status tenon_guid_parse(const char *text, tenon_guid *out_guid);

/**
 * Writes a GUID as terminated text into `capacity` bytes.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_BUFFER_TOO_SMALL, which TENON_GUID_TEXT_SIZE bytes never are.
 */
TENON_API
tenon_status tenon_guid_format(const tenon_guid *guid,
                               tenon_guid_form form,
                               char *out_text,
                               size_t capacity);

#ifdef __cplusplus
}
#endif

#endif /* TENON_GUID_H */
