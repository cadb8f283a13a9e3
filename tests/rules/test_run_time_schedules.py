from random import Random

import pytest
from msgspec.structs import replace

from pipeline_state.commands.run_time_schedules import MAX_WAITING
from pipeline_state.engine import Engine
from pipeline_state.store import keys
from pipeline_state.store.head import CAPACITY
from tests.rules.driver import DAY, HOUR, MINUTE, SECOND, START, Shard
from tests.rules.schedule_requests import about, put

DECLARED = {"name": "s", "every_ms": HOUR, "job": {"type": "declared"}}


class Cluster:
    """Three shards. A name's first letter is its shard, and forwards wait until they are delivered."""

    def __init__(self):
        self.shards = {letter: Shard() for letter in "abc"}
        self.unread = {letter: [] for letter in "abc"}
        self.replies = []
        for letter in "abc":
            self.fail_over(letter)

    def fail_over(self, letter):
        shard = self.shards[letter]
        shard.disk = shard.restored_disk()
        shard.engine = Engine(shard.disk, shard.now, is_home=lambda name: name[0] == letter)

    def step(self, letter, *commands):
        effects = self.shards[letter].step(*commands)
        self.replies += [reply for _, reply in effects.replies]
        for name, forward in effects.forwards:
            self.unread[name[0]].append(forward)

    def deliver(self, letters="abc"):
        while waiting := [letter for letter in letters if self.unread[letter]]:
            self.step(waiting[0], self.unread[waiting[0]].pop(0))

    def ask(self, request):
        self.step(request.schedule[0], request)
        self.deliver()
        return self.replies[-1].schedule

    def pass_time(self, duration_ms, letters="abc"):
        for letter, shard in self.shards.items():
            shard.now += duration_ms
            if letter in letters:
                self.step(letter)

    def ticks(self):
        facts = (fact for shard in self.shards.values() for fact in shard.history)
        return sorted((fact.enqueued_at - START, fact.queue) for fact in facts if fact.fact == "enqueued")

    def holders(self, name):
        return [key for key, one in self.shards.items() if one.state.timetable.get(name, run_time=True)]


@pytest.fixture
def cluster():
    return Cluster()


def ask(shard, request):
    return shard.step(request).replies[-1][1]


def jobs(shard):
    return [(fact.enqueued_at - START, fact.payload) for fact in shard.history if fact.fact == "enqueued"]


def test_a_put_ticks_through_a_failover_until_it_is_deleted_and_then_nothing_is_left(shard):
    assert ask(shard, put("s", 1, every_ms=MINUTE)).schedule.next_at == START + MINUTE
    shard.advance(MINUTE)
    shard.fail_over()
    shard.advance(MINUTE)
    assert ask(shard, about("s", "delete")).schedule.last_at == START + 2 * MINUTE
    shard.advance(HOUR)
    assert jobs(shard) == [(MINUTE, b"1"), (2 * MINUTE, b"1")]
    assert ask(shard, about("s", "get")).schedule is ask(shard, about("s", "delete")).schedule is None
    for prefix in (keys.RUN_TIME_SCHEDULES, keys.SCHEDULE_ADDRESSES, keys.NEXT_TICKS):
        assert not list(shard.disk.scan(prefix, keys.end_of(prefix)))


def test_only_a_new_timing_moves_the_next_tick_and_the_same_put_again_records_nothing(shard):
    ask(shard, put("s", 1, every_ms=MINUTE))
    shard.advance(30 * SECOND)
    assert not shard.step(put("s", 1, every_ms=MINUTE)).facts
    assert ask(shard, put("s", 2, every_ms=MINUTE)).schedule.next_at == START + MINUTE
    shard.advance(MINUTE)
    assert jobs(shard) == [(MINUTE, b"2")]
    assert ask(shard, put("s", 2, every_ms=HOUR)).schedule.next_at == shard.now + HOUR


def test_it_skips_missed_and_overlapping_ticks_as_a_declared_one_does(shard):
    shard.step(
        put("once", 1, every_ms=MINUTE, skip_overlap=True), put("never", 2, every_ms=HOUR, skip_missed=True)
    )
    shard.now += 90 * MINUTE
    shard.fail_over()
    shard.advance(5 * MINUTE)
    assert jobs(shard) == [(90 * MINUTE, b"1")]


def test_no_apply_touches_it(shard):
    before = ask(shard, put("mine", every_ms=HOUR)).schedule
    shard.configure(schedules=[DECLARED])
    shard.configure(schedules=[])
    assert ask(shard, about("mine", "get")).schedule == before


@pytest.mark.parametrize("request_", [put("s", every_ms=HOUR), about("s", "delete")], ids=["put", "delete"])
def test_a_declared_name_is_refused(shard, request_):
    shard.configure(schedules=[DECLARED])
    assert ask(shard, request_).rejection.reason == "ScheduleDeclared"
    assert ask(shard, about("s", "get")).schedule is None


def test_a_put_meets_a_declaration_that_the_shard_has_yet_to_hear_of_and_one_that_is_withdrawn(shard):
    shard.publish(schedules=[DECLARED])
    assert ask(shard, put("s", every_ms=HOUR)).rejection.reason == "ScheduleDeclared"
    shard.publish(schedules=[])
    assert ask(shard, put("s", every_ms=HOUR)).rejection is None


def test_if_an_apply_races_a_put_both_tick_and_the_put_can_be_deleted(shard):
    ask(shard, put("s", 1, every_ms=HOUR))
    shard.configure(schedules=[DECLARED])
    shard.advance(HOUR)
    assert ask(shard, about("s", "delete")).schedule.run_time
    shard.advance(HOUR)
    assert jobs(shard) == [(HOUR, None), (HOUR, b"1"), (2 * HOUR, None)]


@pytest.mark.parametrize(
    ("request_", "says"),
    [
        (put("", every_ms=HOUR), "must not be empty"),
        (put("a\nb", every_ms=HOUR), "control characters"),
        (about("n" * 201, "get"), "may have 200 bytes"),
        (put("s"), "give cron or every"),
        (put("s", every_ms=1), "from 1 second"),
        (put("s", cron="0 0 30 2 *"), "can never fire"),
        (put("s", cron="@daily", zone="Mars"), "not an IANA time zone"),
        (put("s", cron="@daily", zone="localtime"), "not the same on every host"),
        (put("s", cron="@daily", zone="right/UTC"), "not the same on every host"),
        (put("s", b"x" * 65_537, cron="@daily"), "65,536 bytes"),
        (put("s", cron="@daily", options={"ready_at": 1}), "may not have ready_at"),
        (put("s", cron="@daily", options={"idempotency_key": "k"}), "idempotency_key"),
        (put("s", cron="@daily", queue="q" * 1000), "name"),
        (about("s", "put", cron="@daily"), "needs a job"),
        (about("s", "delete", cron="@daily"), "cron is only for a put"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_rejected_on_record_and_changes_nothing(shard, request_, says):
    before = ask(shard, put("s", every_ms=DAY)).schedule
    effects = shard.step(request_)
    assert says in effects.replies[0][1].rejection.message
    assert [refused.fact for refused in effects.refused] == effects.facts
    assert ask(shard, about("s", "get")).schedule == before


def test_a_job_that_the_policies_would_reject_is_refused_at_the_put():
    assert (
        ask(Shard(max_payload_bytes=3), put("s", "long", every_ms=HOUR)).rejection.reason == "PayloadTooLarge"
    )


def test_a_burst_takes_bounded_steps_that_leave_room_for_timers_and_is_no_outage(shard):
    count = CAPACITY + 500
    shard.step(*(put(f"user-{number}", number, every_ms=HOUR, skip_missed=True) for number in range(count)))
    shard.enqueue("later", delay_ms=HOUR + 1)
    assert len(shard.state.store.head(keys.NEXT_TICKS)._positions) <= CAPACITY
    shard.step_bytes, shard.now = 2**20, START + HOUR + 1
    assert 0 < len(shard.step().facts) < 300
    assert shard.state_of("later") == "ready"
    while shard.engine.next_step_at() <= shard.now:
        shard.now += 5 * SECOND
        shard.step()
    assert sorted(int(payload) for at, payload in jobs(shard) if at == HOUR) == list(range(count))


def test_ticks_do_not_pile_up_behind_a_shard_that_is_too_slow_for_them(shard):
    ask(shard, put("s", every_ms=SECOND))
    for _ in range(30):
        shard.now += 5 * SECOND
        shard.step_bytes = 4096  # room for one tick
        shard.step()
    assert shard.now - ask(shard, about("s", "get")).schedule.next_at < 15 * SECOND


def test_a_listing_does_bounded_work_and_meets_each_match_once(shard):
    shard.step(
        *(put(f"user-{number:04}", queue="ab"[number == 2050], every_ms=HOUR) for number in range(2100))
    )
    pages = shard.pages("list_run_time_schedules", filter={"queue": "b"})
    assert [[one.name for one in page.schedules] for page in pages] == [[], ["user-2050"]]
    pages = shard.pages("list_run_time_schedules", filter={"prefix": "user-001"}, limit=4)
    assert [one.name[-2:] for page in pages for one in page.schedules] == [str(n) for n in range(10, 20)]


def test_both_shards_keep_older_processors_out_and_no_other_does(cluster):
    cluster.ask(put("a", queue="b", every_ms=HOUR))
    used = [shard.state.features.used for shard in cluster.shards.values()]
    assert used == [["run_time_schedules"], ["run_time_schedules"], []]


def test_a_move_takes_along_the_next_tick_and_a_pause(cluster):
    cluster.ask(put("a", queue="b", every_ms=HOUR))
    cluster.pass_time(MINUTE)
    assert cluster.ask(put("a", queue="c", every_ms=HOUR)).next_at == START + HOUR
    cluster.shards["c"].admin("pause_schedule", name="a", run_time=True)
    moved = cluster.ask(put("a", queue="a", every_ms=HOUR))
    assert (moved.paused, moved.paused_by, cluster.holders("a")) == (True, "ada", ["a"])
    cluster.pass_time(DAY)
    assert cluster.ticks() == []


def test_while_the_old_queues_shard_is_away_requests_wait_in_order_and_the_tick_makes_one_job(cluster):
    cluster.ask(put("a", queue="b", every_ms=HOUR))
    move = put("a", queue="c", every_ms=HOUR, id="move")
    cluster.step("a", move, about("a", "get", id="get"), move)
    cluster.deliver("ac")
    cluster.pass_time(HOUR + MINUTE, "ac")
    cluster.fail_over("a")
    assert len(cluster.replies) == 1
    cluster.fail_over("b")
    cluster.deliver()
    assert [(reply.request_id, reply.schedule.queue) for reply in cluster.replies[1:]] == [
        ("move", "c"),
        ("get", "c"),
    ]
    cluster.pass_time(HOUR)
    assert cluster.ticks() == [(HOUR, "b"), (2 * HOUR, "c")]


def test_a_delete_is_not_answered_while_the_schedule_could_still_tick_however_often_it_is_sent(cluster):
    cluster.ask(put("a", queue="b", every_ms=HOUR))
    for _ in range(2 * MAX_WAITING):
        cluster.step("a", about("a", "delete", id="delete"))
    assert len(cluster.replies) == 1
    cluster.deliver()
    assert ([reply.schedule.name for reply in cluster.replies[1:]], cluster.holders("a")) == (["a"], [])


def test_the_requests_that_wait_are_bounded(cluster):
    cluster.ask(put("a", queue="b", every_ms=HOUR))
    cluster.step("a", *(put("a", n, queue="c", every_ms=HOUR, id=str(n)) for n in range(MAX_WAITING + 1)))
    assert cluster.replies[-1].rejection.reason == "ScheduleBusy"
    cluster.deliver()
    assert sum(reply.rejection is None for reply in cluster.replies) == MAX_WAITING + 1


def test_forwards_that_an_older_processor_rejected_leave_no_name_stuck(cluster):
    for queue in "bc":
        cluster.step("a", put("a", queue=queue, every_ms=HOUR))
        cluster.unread["b"].clear()
    assert cluster.replies == []
    assert (cluster.ask(about("a", "get")).queue, cluster.holders("a")) == ("c", ["c"])


def test_a_move_to_an_older_processors_shard_waits_and_the_schedule_ticks_meanwhile(cluster):
    cluster.ask(put("a", queue="b", every_ms=HOUR))
    cluster.step("a", move := put("a", queue="c", every_ms=HOUR, id="move"))
    cluster.deliver("ab")
    cluster.unread["c"].clear()  # it rejects what it does not know
    cluster.pass_time(HOUR)
    assert cluster.ask(move).queue == "c"
    cluster.pass_time(HOUR)
    assert cluster.ticks() == [(HOUR, "b"), (2 * HOUR, "c")]


def test_a_move_keeps_older_processors_from_the_new_shard_before_the_old_one_lets_go(cluster):
    cluster.ask(put("a", queue="b", every_ms=HOUR))
    cluster.step("a", put("a", queue="c", every_ms=HOUR))
    cluster.deliver("c")
    assert (cluster.shards["c"].state.features.used, cluster.holders("a")) == (["run_time_schedules"], ["b"])


@pytest.mark.parametrize("seed", range(20))
def test_in_any_interleaving_requests_take_effect_in_their_order_and_in_one_place(cluster, seed):
    random, expected, queue = Random(seed), {}, None
    for number in map(str, range(40)):
        match random.choice(("put", "put", "get", "delete")):
            case "put":
                queue = random.choice(("a", "b", "b2", "c"))
                request, expected[number] = put("a", number, queue=queue, every_ms=HOUR), queue
            case action:
                request, expected[number] = about("a", action), queue
                queue = queue if action == "get" else None
        cluster.step("a", replace(request, id=number))
        for letter in random.choices("abc", k=random.randrange(4)):
            if cluster.unread[letter]:
                cluster.step(letter, cluster.unread[letter].pop(0))
            if random.random() < 0.1:
                cluster.fail_over(letter)
            assert len(cluster.holders("a")) <= 1
    cluster.deliver()
    assert {
        reply.request_id: reply.schedule and reply.schedule.queue for reply in cluster.replies
    } == expected
    assert cluster.holders("a") == ([queue[0]] if queue else [])
