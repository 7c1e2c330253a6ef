"""MRD messages, followed as far as their first use, and the ZeroMQ frames that carry them."""

import copy
import io
import json
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import ismrmrd
import numpy as np
import zmq

from ksregnet_core.formats import streamed, wire, zeromq
from ksregnet_core.formats.contours import place_contours
from ksregnet_core.formats.contours.reading import choose
from ksregnet_core.formats.messages import Acquisition, Close, Header, Image, Waveform
from ksregnet_core.formats.prior_file import load_prior
from ksregnet_core.geometry import Geometry
from tests.fuzzing import mutations
from tests.fuzzing.mutations import damaged, rearranged, spoil_field, times
from tests.fuzzing.scans import KINDS, accumulate, scan
from tests.support.whole import read_messages

FORMATS = Path(__file__).parents[1] / "ksregnet_core" / "formats"
RECORDED = [path.read_bytes() for path in sorted((FORMATS / "transcripts").glob("*.bin"))]
GRID = Geometry((3, 8, 9), (4.0, 2.0, 1.5))
MASK = np.pad(np.ones((1, 4, 5), bool), [(1, 1), (2, 2), (2, 2)])
SAVED = load_prior(FORMATS / "prior_v1.h5")
IMAGES = [streamed.contours_image({"a": MASK, "b": ~MASK}, GRID, SAVED.id), streamed.saved_prior_image(SAVED)]
WAVEFORM = Waveform(ismrmrd.WaveformHeader(channels=1, number_of_samples=4), np.zeros((1, 4), np.uint32))
SIZES = [(0, 12, 2), (2, 0, 2), (1, 1, 2), (2, 2, 1), (2, 12, 0), (2, 12, 5), (3, 12, 2), (2, 999, 2), (20_000, 1, 2)]
VERBS = [zeromq.HELLO, zeromq.WELCOME, zeromq.MRD, zeromq.TAKEN, zeromq.PING, zeromq.DONE, zeromq.STOP]


def case(rng, _folder):
    return rng.choices([_recording, _scan, _image, _to_tracker, _to_scanner], [4, 8, 6, 1, 1])[0](rng)


def _recording(rng):
    return partial(_recoded, damaged(rng, rng.choice(RECORDED)), rng.choice([7, 100, 10**6]))


def _recoded(stream, most):
    file = io.BytesIO(stream)
    for message in read_messages(lambda size: file.read(min(size, most))):
        assert type(wire.decode(wire.encode(message))) is type(message)


def _encoded(rng, message):
    """A message whose binary header has one field changed, whether or not its body still agrees."""
    head, encoded = copy.copy(message.head), wire.encode(message)
    spoil_field(rng, head)
    return encoded[:2] + bytes(head) + encoded[2 + len(bytes(head)) :]


def _scan(rng):
    messages = scan(rng.choice(KINDS))
    messages.insert(rng.randrange(1, len(messages)), WAVEFORM)
    bodies = [wire.encode(message) for message in messages]
    for _ in times(rng):
        seed = rng.random()  # the same change, to one readout or to a run of them
        first = rng.choice([1, 2, rng.randrange(len(messages))])
        for index in range(first, rng.choice([first + 1, len(messages)])):
            if isinstance(messages[index], Acquisition | Waveform):
                bodies[index] = _spoiled_readout(type(rng)(seed), messages[index])
    if rng.random() < 0.2:
        rearranged(rng, bodies)
    stream = damaged(rng, b"".join(bodies), 0.1)
    return lambda: accumulate(read_messages(io.BytesIO(stream).read))


def _spoiled_readout(rng, message):
    way = rng.randrange(6) if isinstance(message, Acquisition) else None
    message = copy.deepcopy(message)
    if way == 0:
        coils, samples, columns = rng.choice(SIZES)
        head = message.head
        head.active_channels, head.number_of_samples, head.trajectory_dimensions = coils, samples, columns
        message.data = np.resize(message.data, (coils, samples))
        message.trajectory = np.resize(message.trajectory, (samples, columns))
    elif way == 1:
        values = rng.choice([message.data, message.trajectory]).reshape(-1)
        with np.errstate(all="ignore"):
            values[rng.randrange(12) :: rng.choice([1, 2, 999])] *= np.float32(mutations.real(rng))
    elif way == 2:
        message.head.flags ^= 1 << rng.randrange(64)
    else:
        return _encoded(rng, message)
    return wire.encode(message)


def _image(rng):
    image = copy.deepcopy(rng.choice(IMAGES))
    root = ElementTree.fromstring(image.attributes)
    for value in root.iter("value"):
        if value.text.startswith("{") and rng.random() < 0.5:
            value.text = json.dumps(_spoiled_json(rng, json.loads(value.text)))
    plain = ElementTree.tostring(root)
    image.attributes = mutations.spoiled_xml(rng, root, ["contours", "saved_prior"]) if rng.random() < 0.5 else plain
    if rng.random() < 0.3:
        image.data = np.frombuffer(rng.randbytes(image.data.nbytes), image.data.dtype).reshape(image.data.shape)
    return partial(_use_image, damaged(rng, _encoded(rng, image) if rng.random() < 0.6 else wire.encode(image), 0.1))


def _spoiled_json(rng, value):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = _spoiled_json(rng, value[key])
        return value
    return rng.choice([None, [], {}, [value], mutations.integer(rng), mutations.real(rng), mutations.word(rng)])


def _use_image(body):
    image = wire.decode(body)
    if not isinstance(image, Image):
        return
    if streamed.content(image) == streamed.CONTOURS:
        place_contours(choose(streamed.contour_entries(image), (), "the stream"), GRID)
    elif streamed.content(image) == streamed.SAVED_PRIOR:
        saved = streamed.read_saved_prior(image)
        assert saved.id and np.isfinite(saved.for_scan(SAVED.setup).compression).all()


def _spoiled_frames(rng, messages):
    for _ in times(rng):
        frames = rng.choice(messages)
        match rng.randrange(5):
            case 0:
                rearranged(rng, frames)
            case 1:
                frames[:1] = [rng.choice(VERBS)]
            case 2:
                messages.insert(rng.randrange(len(messages)), [rng.choice(VERBS), rng.randbytes(rng.choice([0, 8, 9]))])
            case _:
                frames[:] = [damaged(rng, frame, 0.6) for frame in frames]
    return [frames or [b""] for frames in messages]


def _to_tracker(rng):
    said = [[zeromq.WELCOME, zeromq.VERSION], *([zeromq.MRD, wire.encode(each)] for each in scan("slice")[:4])]
    said = [*_spoiled_frames(rng, said), [zeromq.MRD, zeromq.CLOSE]]

    def read():
        with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
            router.linger = 0
            port = router.bind_to_random_port("tcp://127.0.0.1")
            with zeromq.TrackerEnd(str(port)) as tracker:
                while not router.poll(1):
                    tracker.receive(0)
                peer = router.recv_multipart()[0]
                for frames in said:
                    router.send_multipart([peer, *frames])
                assert list(tracker)[-1] == Close()

    return read


def _to_scanner(rng):
    said = _spoiled_frames(rng, [[zeromq.HELLO, zeromq.VERSION], [zeromq.TAKEN, bytes(8)], [zeromq.TAKEN, b"\xff" * 8]])
    last = rng.choice([zeromq.DONE, zeromq.STOP])

    def read():
        with zmq.Context() as context, context.socket(zmq.DEALER) as dealer, zeromq.ScannerEnd("0") as scanner:
            dealer.linger = 0
            dealer.connect(scanner.address)
            for frames in [*said, [zeromq.HELLO, zeromq.VERSION]]:
                dealer.send_multipart(frames)
            scanner.send(Header(b"<x/>"))
            dealer.send_multipart([last, b""])
            dealer.send_multipart([zeromq.STOP, b""])  # an early DONE is passed over
            scanner.send(Close())

    return read
