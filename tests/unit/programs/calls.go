// Runs some of Go's library between two breakpoints.
package main

import (
	"encoding/json"
	"fmt"
	"runtime"
	"runtime/debug"
	"sort"
	"time"
)

var sink int
var large []byte

//go:noinline
func work() {
	numbers := []int{5, 3, 8, 1, 9, 2}
	sort.Slice(numbers, func(a, b int) bool { return numbers[a] < numbers[b] })
	text, _ := json.Marshal(map[string]any{"a": numbers, "b": fmt.Sprint(1.5)})
	sink = len(text)

	// These change to the thread's own stack.
	large = make([]byte, 40000)
	sink += time.Now().Second()
}

// A stack that grew between the breakpoints would move.
//
//go:noinline
func grow(depth int) int {
	var room [1000]int
	room[depth] = depth
	if depth > 0 {
		return grow(depth-1) + room[depth]
	}
	return 0
}

func init() { runtime.LockOSThread() }

func main() {
	debug.SetGCPercent(-1)
	grow(20)
	work()
	runtime.Breakpoint()
	work()
	runtime.Breakpoint()
}
