// Tasks call Tenon on Node's worker threads, and each gets the message of its own failures.
// It needs the package koffi. `make check-bindings` runs it.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { promisify } = require("node:util");
const koffi = require("koffi");

// koffi reads no headers, so this takes the constants from their typed declarations.
const header = fs.readFileSync(`${__dirname}/../../../include/tenon/base.h`, "utf8");
const constants = {};
for (const [, type, name, value] of header.matchAll(/^static const (\w+) (\w+) = (\d+)/gm)) {
  constants[name] = type === "uint64_t" ? BigInt(value) : Number(value);
}

const library = koffi.load("libtenon.so");
koffi.struct("tenon_error_info", { native: "int32_t", message: "char [1024]" });
const tenonCall = library.func(`int32_t tenon_call(const void *function, const uint64_t *arguments,
  size_t count, _Out_ tenon_error_info *out_error)`);

// Runs a function on a worker thread. An argument is a number, a BigInt, or a typed array or Buffer
// to point at.
async function call(name, ...values) {
  const words = values.map((it) => (ArrayBuffer.isView(it) ? koffi.address(it) : BigInt(it)));
  const error = {};
  const status = await promisify(tenonCall.async)(library.symbol(name), words, words.length, error);
  // This later use of `values` also keeps their memory alive until the call has ended.
  if (status !== constants.TENON_OK) {
    throw Object.assign(new Error(error.message), { status, native: error.native, values });
  }
}

// A handle needs all 64 bits, so it is a BigInt and never a Number.
async function create(name, ...values) {
  const out = new BigUint64Array(1);
  await call(name, ...values, out);
  return out[0];
}

async function work(pool, task) {
  for (let round = 0; round < 50; round++) {
    const memory = await create("tenon_pool_alloc_pointer", pool, 4096, 0, 0);
    await call("tenon_pool_free_pointer", pool, memory);

    // An alignment must be a power of two, and the message quotes this one.
    const odd = 1_000_001 + 1000 * task + 2 * round;
    await assert.rejects(create("tenon_pool_alloc_pointer", pool, 1, odd, 0), {
      status: constants.TENON_ERR_INVALID_ARGUMENT,
      message: new RegExp(`\\b${odd}\\b`),
    });
  }
}

async function main() {
  const source = await create("tenon_source_create_host", 0);
  const pool = await create("tenon_pool_create", source, 0);
  await Promise.all(Array.from({ length: 64 }, (_, task) => work(pool, task)));

  // Every failure was on another thread, so this thread's own message says nothing of them.
  assert.equal(library.func("const char *tenon_last_error_message()")(), "");
  console.log("Each of Node's tasks got its own errors.");

  await call("tenon_pool_release", pool);
  await call("tenon_source_release", source);
}

main();
