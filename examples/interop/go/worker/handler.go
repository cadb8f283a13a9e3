package main

import (
	"encoding/json"
	"time"
)

type job struct {
	Token    int64  `avro:"token"`
	ID       string `avro:"job_id"`
	Type     string `avro:"type"`
	Payload  []byte `avro:"payload"`
	Attempts int    `avro:"attempts"`
	Snoozes  int    `avro:"snoozes"`
}

// handle stands in for real work: the payload says how often to snooze and to fail, and how long to take.
func handle(job job) object {
	if job.Type != "resize" {
		return object{"outcome": "unknown_type"}
	}
	var asked struct {
		Image    string `json:"image"`
		Snoozes  int    `json:"snoozes"`
		Failures int    `json:"failures"`
		WorkMs   int    `json:"work_ms"`
	}
	switch err := json.Unmarshal(job.Payload, &asked); {
	case err != nil:
		return object{"outcome": "failed_permanently", "error": object{"type": "BadPayload", "message": err.Error()}}
	case job.Snoozes < asked.Snoozes:
		return object{"outcome": "snoozed", "delay_ms": 500, "reason": "the upload has not finished"}
	case job.Attempts < asked.Failures:
		return object{"outcome": "failed", "error": object{"type": "StorageBusy", "message": "try again"}}
	}
	time.Sleep(time.Duration(asked.WorkMs) * time.Millisecond)
	return object{"outcome": "completed", "result": object{"thumbnail": "small-" + asked.Image}}
}
