package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"runtime"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/corral-cache/corral/bench/internal/peers"
)

// childVariable tells a test binary that it was started to be this program.
const childVariable = "BENCH_CHILD"

// peerArguments name a peer and a key, for a child process.
type peerArguments struct {
	Peer   string `arg:""`
	Config string `arg:""`
	Key    string `arg:""`
}

func childArguments(command, peer string, config peers.Config, key string) []string {
	encoded, _ := json.Marshal(config)
	return []string{command, peer, string(encoded), key}
}

func (a peerArguments) open() (peers.Cache, error) {
	var config peers.Config
	if err := json.Unmarshal([]byte(a.Config), &config); err != nil {
		return nil, err
	}
	return peers.Open[a.Peer](config)
}

// holdCommand starts a rebuild, and waits to be killed.
type holdCommand struct{ peerArguments }

func (c *holdCommand) Run() error {
	cache, err := c.open()
	if err != nil {
		return err
	}
	_, err = cache.Fetch(context.Background(), c.Key, func(context.Context) ([]byte, error) {
		fmt.Println("ready")
		time.Sleep(time.Minute)
		return nil, errors.New("nobody killed the holder")
	})
	return err
}

// watchCommand reads a key without pause. It prints "ready" when it has a copy,
// and then the time at which the first read began that found the copy gone.
type watchCommand struct{ peerArguments }

func (c *watchCommand) Run() error {
	cache, err := c.open()
	if err != nil {
		return err
	}
	ctx, copier := context.Background(), cache.(peers.Copier)
	for end := time.Now().Add(5 * time.Minute); time.Now().Before(end); {
		if _, err := cache.Fetch(ctx, c.Key, func(context.Context) ([]byte, error) { return make([]byte, kilobyte), nil }); err != nil {
			return err
		}
		// The events of the rebuild itself must pass first.
		time.Sleep(5 * time.Millisecond)
		if !copier.Copied(ctx, c.Key) {
			continue
		}
		fmt.Println("ready")
		asked := time.Now()
		for ; asked.Before(end) && copier.Copied(ctx, c.Key); asked = time.Now() {
			runtime.Gosched()
		}
		fmt.Println(asked.UnixNano())
	}
	return nil
}

// emptyCommand serves an RPC that does nothing, with Corral's transport settings
// and none of its interceptors.
type emptyCommand struct {
	Address string `arg:""`
}

func (c *emptyCommand) Run() error {
	listener, err := net.Listen("tcp", c.Address)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(4<<20), grpc.NumStreamWorkers(64))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	fmt.Println("ready")
	return server.Serve(listener)
}
