// Package jobs holds what the producer and the worker share: settings, and reading the processor's Avro.
package jobs

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/kgo"
)

var Namespace = cmp.Or(os.Getenv("PIPELINE_NAMESPACE"), "jobs")

// Must ends the program on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Connect gives a client that skips aborted transactions, which franz-go reads by default.
func Connect(options ...kgo.Opt) *kgo.Client {
	servers := strings.Split(cmp.Or(os.Getenv("PIPELINE_BOOTSTRAP_SERVERS"), "127.0.0.1:9092"), ",")
	options = append(options, kgo.SeedBrokers(servers...), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	return Must(kgo.NewClient(options...))
}

// Decoder finds each writer's schema on the config topic, so it outlives upgrades and needs no registry.
type Decoder struct {
	config    *kgo.Client
	published map[string]string
	parsed    map[string]avro.Schema
}

func NewDecoder() *Decoder {
	return &Decoder{Connect(kgo.ConsumeTopics(Namespace + ".config")), map[string]string{}, map[string]avro.Schema{}}
}

// Decode reads the record called name, such as "Offer". Fields that `into` lacks are skipped.
func (d *Decoder) Decode(value []byte, name string, into any) error {
	var fingerprint string
	var err error
	switch {
	case len(value) >= 10 && value[0] == 0xC3 && value[1] == 0x01:
		fingerprint, value = fmt.Sprintf("%x", value[2:10]), value[10:]
	case len(value) >= 5 && value[0] == 0x00:
		id := binary.BigEndian.Uint32(value[1:])
		if fingerprint, err = d.lookUp(fmt.Sprintf("schema/id/%d/%s", id, name)); err != nil {
			return err
		}
		value = value[5:]
	default:
		return fmt.Errorf("expected Avro with a header, but the record starts %.10q", value)
	}
	if d.parsed[fingerprint] == nil {
		text, err := d.lookUp("schema/" + fingerprint)
		if err != nil {
			return err
		}
		if d.parsed[fingerprint], err = avro.ParseWithCache(text, "", &avro.SchemaCache{}); err != nil {
			return err
		}
	}
	// The library's default refuses a payload of over 1 MiB.
	return largeRecords.Unmarshal(d.parsed[fingerprint], value, into)
}

var largeRecords = avro.Config{MaxByteSliceSize: 64 << 20}.Freeze()

func (d *Decoder) lookUp(key string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for d.published[key] == "" {
		fetches := d.config.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return "", fmt.Errorf("looking for %s on %s.config: %w", key, Namespace, err)
		}
		fetches.EachRecord(func(record *kgo.Record) { d.published[string(record.Key)] = string(record.Value) })
	}
	return d.published[key], nil
}
