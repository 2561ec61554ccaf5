"""These tests check which spans end the rest between two rounds."""

from tracepolicy.sidecar.evaluate.pace import Pace

ROUND = 0.0625  # seconds


def is_early(pace, *, served, waiting):
    pace.note_spans(served)
    pace.begin_round()
    pace.note_spans(waiting)
    return pace.rest(ROUND)


def test_a_service_waits_out_the_rest_after_its_own_round():
    assert not is_early(Pace(), served=["chatty", "calm"], waiting=["chatty"])


def test_a_service_does_not_wait_out_the_rest_after_another_ones_round():
    assert is_early(Pace(), served=["chatty"], waiting=["chatty", "calm"])


def test_many_services_that_take_turns_cannot_keep_the_sidecar_from_resting():
    now = 0.0
    pace = Pace(lambda: now)
    early = next(turn for turn in range(1000) if not is_early(pace, served=[str(turn)], waiting=[str(turn + 1)]))
    assert early * ROUND == 2
    now += 1
    assert is_early(pace, served=["one"], waiting=["another"])
