// A program for onnxruntime_go. Twice over, it opens the library, runs a picture through a model,
// prints the output and closes the library.
//
// usage: client MODEL PICTURE LIBRARY
package main

import (
	"fmt"
	"os"
	"strings"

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

func run(model string, rgb []byte) {
	check(ort.InitializeEnvironment())
	defer func() { check(ort.DestroyEnvironment()) }()

	inputs, outputs, err := ort.GetInputOutputInfo(model)
	check(err)
	planes := make([]float32, len(rgb))
	for i, value := range rgb {
		planes[i%3*(len(rgb)/3)+i/3] = float32(value) / 255
	}
	input := must(ort.NewTensor(inputs[0].Dimensions, planes))
	defer input.Destroy()
	output := must(ort.NewEmptyTensor[float32](outputs[0].Dimensions))
	defer output.Destroy()

	session := must(ort.NewAdvancedSession(model, []string{inputs[0].Name},
		[]string{outputs[0].Name}, []ort.Value{input}, []ort.Value{output}, nil))
	defer session.Destroy()
	check(session.Run())
	fmt.Println(strings.Trim(fmt.Sprint(output.GetData()), "[]"))
}

func main() {
	ort.SetSharedLibraryPath(os.Args[3])
	rgb := must(os.ReadFile(os.Args[2]))
	run(os.Args[1], rgb)
	run(os.Args[1], rgb)
}
