// A web server on port 81, and a client that keeps fetching from it and from port 80.
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"time"
)

func answer(writer http.ResponseWriter, request *http.Request) {
	sum := sha256.Sum256([]byte(request.URL.Path))
	for i := 0; i < 20; i++ {
		sum = sha256.Sum256(sum[:])
	}
	fmt.Fprintf(writer, "%x", sum)
}

func fetch(url string) {
	for {
		response, err := http.Get(url)
		if err != nil {
			time.Sleep(time.Second / 10)
			continue
		}
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func main() {
	go fetch("http://127.0.0.1:80/workload")
	go fetch("http://127.0.0.1:81/")
	http.ListenAndServe("127.0.0.1:81", http.HandlerFunc(answer))
}
