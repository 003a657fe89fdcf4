// A program on yalue/onnxruntime_go; programs.py describes the arguments.
package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"time"

	ort "github.com/yalue/onnxruntime_go"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func tensorFor(info ort.InputOutputInfo) *ort.Tensor[float32] {
	shape := info.Dimensions.Clone()
	for axis, size := range shape {
		shape[axis] = max(size, 1)
	}
	return must(ort.NewEmptyTensor[float32](shape))
}

func main() {
	ort.SetSharedLibraryPath(os.Getenv("ONNXRUNTIME_SHARED_LIBRARY_PATH"))
	check(ort.InitializeEnvironment())
	defer ort.DestroyEnvironment()
	inputs, outputs, err := ort.GetInputOutputInfo(os.Args[1])
	check(err)
	input, output := tensorFor(inputs[0]), tensorFor(outputs[0])
	check(binary.Read(must(os.Open(os.Args[2])), binary.NativeEndian, input.GetData()))
	session := must(ort.NewAdvancedSession(os.Args[1], []string{inputs[0].Name}, []string{outputs[0].Name},
		[]ort.Value{input}, []ort.Value{output}, nil))
	defer session.Destroy()

	var times []time.Duration
	end := time.Now().Add(must(time.ParseDuration(os.Args[4] + "s")))
	for len(times) == 0 || time.Now().Before(end) {
		start := time.Now()
		check(session.Run())
		times = append(times, time.Since(start))
	}
	slices.Sort(times[len(times)/2:])
	fmt.Println("Run", times[len(times)*3/4].Nanoseconds())
	check(binary.Write(must(os.Create(os.Args[3]+"/Run")), binary.NativeEndian, output.GetData()))
}
