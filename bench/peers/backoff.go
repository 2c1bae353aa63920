// Prints the nanoseconds of a cenkalti/backoff Retry that succeeds at once, with a reused policy.
package main

import (
	"fmt"
	"time"

	"github.com/cenkalti/backoff"
)

func main() {
	const calls = 5000000
	policy := backoff.NewExponentialBackOff()
	succeed := func() error { return nil }
	began := time.Now()
	for i := 0; i < calls; i++ {
		if err := backoff.Retry(succeed, policy); err != nil {
			panic(err)
		}
	}
	fmt.Println(float64(time.Since(began).Nanoseconds()) / calls)
}
