// A worker for the open queue "thumbnails", on a stock consumer group.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"example/interop/jobs"
	"github.com/twmb/franz-go/pkg/kgo"
)

const queue = "thumbnails"

type object = map[string]any

type offer struct {
	Worker  *string `avro:"worker"`
	LeaseMs int64   `avro:"lease_ms"`
	Jobs    []job   `avro:"jobs"`
}

func main() {
	ctx, worker, ready := context.Background(), "go-"+rand.Text(), jobs.Namespace+".ready."+queue
	decoder := jobs.NewDecoder()
	client := jobs.Connect(
		kgo.ConsumerGroup(jobs.Namespace+".workers."+queue),
		kgo.ConsumeTopics(ready+".high", ready+".normal", ready+".low"),
		kgo.DisableAutoCommit(),
		kgo.SessionTimeout(6*time.Second), // how long a dead worker's partitions go unread
		kgo.HeartbeatInterval(time.Second),
	)
	defer client.Close()
	// On a signal it finishes its job and leaves the group, so that no partition waits for the session to end.
	untilSignal, _ := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	for untilSignal.Err() == nil {
		fetches := client.PollRecords(untilSignal, 1)
		fetches.EachError(func(topic string, _ int32, err error) { log.Print(topic, ": ", err) })
		for _, record := range fetches.Records() {
			var offered offer
			if err := decoder.Decode(record.Value, "Offer", &offered); err != nil {
				log.Fatal(err)
			}
			if offered.Worker != nil { // It is from before the queue was open, and was for one worker alone.
				continue
			}
			job, startedAt := offered.Jobs[0], time.Now().UnixMilli()
			report := func(list string, item object) {
				item["token"], item["started_at"] = job.Token, startedAt
				value := object{"worker": worker, "queue": queue, "lease_ms": offered.LeaseMs, list: []object{item}}
				sent := &kgo.Record{Topic: jobs.Namespace + ".outcomes", Key: []byte(queue), Value: jobs.Must(json.Marshal(value))}
				jobs.Must(client.ProduceSync(ctx, sent).First())
			}

			report("running", object{}) // From here the lease answers for the job, so the offset can move on.
			if err := client.CommitRecords(ctx, record); err != nil {
				log.Print("the job may run twice: ", err)
			}
			ended := make(chan object)
			go func() { ended <- handle(job) }()
			for outcome := object(nil); outcome == nil; {
				select {
				case <-time.After(time.Duration(offered.LeaseMs/4) * time.Millisecond):
					report("running", object{})
				case outcome = <-ended:
					outcome["job_id"] = job.ID
					report("outcomes", outcome)
				}
			}
		}
	}
}
