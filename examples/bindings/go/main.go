// Goroutines share a pool through cgo, and each reads the message of its own failures.
// `make check-bindings` runs it.
package main

// #cgo CFLAGS: -I${SRCDIR}/../../../include
// #cgo LDFLAGS: -ltenon
// #include <tenon.h>
import "C"

import (
	"errors"
	"fmt"
	"log"
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// try keeps the goroutine on one thread from the call until it has read that thread's message.
func try(call func() C.tenon_status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if call() == C.TENON_OK {
		return nil
	}
	return errors.New(C.GoString(C.tenon_last_error_message()))
}

func must(call func() C.tenon_status) {
	if err := try(call); err != nil {
		log.Fatal(err)
	}
}

func work(pool *C.tenon_pool, task int) {
	for round := range 200 {
		var memory unsafe.Pointer
		must(func() C.tenon_status { return C.tenon_pool_alloc_pointer(pool, 4096, 0, 0, &memory) })
		clear(unsafe.Slice((*byte)(memory), 4096))
		must(func() C.tenon_status { return C.tenon_pool_free_pointer(pool, memory) })

		// An alignment must be a power of two, and the message quotes this one.
		odd := C.uint64_t(1_000_001 + 1000*task + 2*round)
		err := try(func() C.tenon_status { return C.tenon_pool_alloc_pointer(pool, 1, odd, 0, &memory) })
		if err == nil || !strings.Contains(err.Error(), fmt.Sprint(odd)) {
			log.Fatalf("the alignment %d gave: %v", odd, err)
		}
	}
}

func main() {
	// Handles keep cgo's own types, which the collector does not follow.
	var source *C.tenon_source
	var pool *C.tenon_pool
	must(func() C.tenon_status { return C.tenon_source_create_host(nil, &source) })
	must(func() C.tenon_status { return C.tenon_pool_create(source, nil, &pool) })

	var tasks sync.WaitGroup
	for task := range 64 {
		tasks.Add(1)
		go func() {
			defer tasks.Done()
			work(pool, task)
		}()
	}
	tasks.Wait()
	fmt.Println("Each goroutine read its own errors.")

	must(func() C.tenon_status { return C.tenon_pool_release(pool) })
	must(func() C.tenon_status { return C.tenon_source_release(source) })
}
