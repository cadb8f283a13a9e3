// Enqueues a job as JSON, and prints the processor's answer, which it asks for with reply_to.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"example/interop/jobs"
	"github.com/twmb/franz-go/pkg/kgo"
)

type reply struct {
	JobID     *string `avro:"job_id"`
	Duplicate bool    `avro:"duplicate"`
	Rejection *struct {
		Reason  string `avro:"reason"`
		Message string `avro:"message"`
	} `avro:"rejection"`
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: producer USER_ID")
	}
	userID, id, replies := jobs.Must(strconv.Atoi(os.Args[1])), rand.Text(), jobs.Namespace+".replies"
	job := jobs.Must(json.Marshal(map[string]any{
		"id":              id,
		"type":            "send_email",
		"queue":           "emails",
		"payload":         map[string]any{"user_id": userID},
		"idempotency_key": fmt.Sprint("welcome-", userID),
		"producer":        "go",
		"reply_to":        map[string]any{"topic": replies, "partition": 0},
	}))

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	client := jobs.Connect()
	defer client.Close()
	record := &kgo.Record{Topic: jobs.Namespace + ".enqueue", Key: []byte("emails"), Value: job}
	sent := jobs.Must(client.ProduceSync(ctx, record).First())

	// The reply may be there already, so start a little before the send.
	since := kgo.NewOffset().AfterMilli(sent.Timestamp.Add(-time.Minute).UnixMilli())
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{replies: {0: since}})
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			log.Fatalf("job %s is stored, but no answer came (%v). Is a processor running?", id, err)
		}
		for _, record := range fetches.Records() {
			if string(record.Key) == id {
				show(record.Value)
				return
			}
		}
	}
}

func show(value []byte) {
	var answer reply
	switch err := jobs.NewDecoder().Decode(value, "Reply", &answer); {
	case err != nil:
		log.Fatal(err)
	case answer.Rejection != nil:
		log.Fatalf("rejected: %s: %s", answer.Rejection.Reason, answer.Rejection.Message)
	case answer.Duplicate:
		fmt.Println("duplicate of", *answer.JobID)
	default:
		fmt.Println("accepted", *answer.JobID)
	}
}
