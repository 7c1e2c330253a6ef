"""The compiled sweeps of a pass. Images are (z, y, x)."""

import numpy as np

from ksregnet_core.compiled import formula, loop, single
from ksregnet_core.methods.iterated import formulas, network
from ksregnet_core.methods.iterated.cpu import channels
from ksregnet_core.methods.iterated.cpu.channels import NETWORK_ARRAY, narrow, widen
from ksregnet_core.methods.iterated.network import CONTEXT, IN_PLANE_FEATURES, MEMORY, OUTPUTS
from ksregnet_core.motion import cpu_filter
from ksregnet_core.motion.cpu_filter import FILTER, Filter, filtered

IMAGE, IMAGES, COILS = "f4[:, :, ::1]", "f4[:, :, :, ::1]", "c8[:, :, :, ::1]"
USES = formulas, network, channels, cpu_filter


@loop(f"Tuple(({IMAGES}, {COILS}))({IMAGES}, {IMAGE}, {IMAGE}, {COILS})", *USES)
def through_coils(
    warped: np.ndarray, shading: np.ndarray, correction: np.ndarray, maps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The warped prior as `formulas.split` has it, and what the coils see of it and the correction."""
    slices, rows, columns = shading.shape
    parts, seen = np.empty((3, slices, rows, columns), np.float32), np.empty_like(maps)
    line = np.empty(columns, np.complex64)
    for z in range(slices):
        for y in range(rows):
            for x in range(columns):
                real, imaginary, shade = warped[0, z, y, x], warped[1, z, y, x], shading[z, y, x]
                parts[0, z, y, x], parts[1, z, y, x], parts[2, z, y, x] = formulas.split(real, imaginary, shade)
            for x in range(columns):
                shade, extra = shading[z, y, x], correction[z, y, x]
                real = warped[0, z, y, x] * shade + extra * parts[1, z, y, x]
                line[x] = complex(real, warped[1, z, y, x] * shade + extra * parts[2, z, y, x])
            for coil in range(maps.shape[1]):
                for x in range(columns):
                    seen[z, coil, y, x] = maps[z, coil, y, x] * line[x]
    return parts, seen


@loop(f"{IMAGE}({COILS}, {COILS}, {IMAGES})")
def in_phase(coil_images: np.ndarray, conjugates: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Combine the coils, and keep what has the tissue's phase."""
    slices, coils, rows, columns = coil_images.shape
    out = np.zeros((slices, rows, columns), np.float32)
    for z in range(slices):
        for coil in range(coils):
            for y in range(rows):
                for x in range(columns):
                    value = coil_images[z, coil, y, x] * conjugates[z, coil, y, x]
                    out[z, y, x] += value.real * parts[1, z, y, x] + value.imag * parts[2, z, y, x]
    return out


@formula
def _slopes(plane: np.ndarray) -> np.ndarray:
    """As `filters.slopes`."""
    rows, columns = plane.shape
    out = np.zeros((2, rows, columns), np.float32)
    for y in range(rows):
        above, below, ahead = plane[y - 1], plane[(y + 1) % rows], plane[y, 2:]
        for x in range(columns if 0 < y < rows - 1 else 0):
            out[0, y, x] = single(0.5) * (below[x] - above[x])
        for x in range(columns - 2):
            out[1, y, x + 1] = single(0.5) * (ahead[x] - plane[y, x])
    return out


@loop(f"{IMAGE}({IMAGE}, {IMAGE}, {IMAGE}, {FILTER}, {FILTER}, {NETWORK_ARRAY})", *USES)
def describe_images(
    magnitude: np.ndarray, missing: np.ndarray, correction: np.ndarray, mean: Filter, spread: Filter, out: np.ndarray
) -> np.ndarray:
    """Write the network's features into `out`. Returns the local contrast."""
    slabs, rows, columns = magnitude.shape
    contrast, energy = np.empty_like(magnitude), np.empty_like(magnitude[0])
    for z in range(slabs):
        level, left, extra, slopes = magnitude[z], missing[z], correction[z], _slopes(magnitude[z])
        for y in range(rows):
            for x in range(columns):
                energy[y, x] = formulas.energy(left[y, x] + extra[y, x], slopes[0, y, x], slopes[1, y, x])
        local = filtered(np.sqrt(filtered(energy, mean)), spread)
        for y in range(rows):
            flat = out[z, y].ravel()
            for x in range(columns):
                contrast[z, y, x] = local[y, x]
            for x in range(columns):
                values = formulas.features(
                    level[y, x], left[y, x], extra[y, x], slopes[0, y, x], slopes[1, y, x], local[y, x]
                )
                for channel in range(IN_PLANE_FEATURES):
                    flat[x * IN_PLANE_FEATURES + channel] = narrow(values[channel])
    return contrast


@loop(f"{IMAGES}({IMAGES}, f4[::1], {FILTER}, f4, f4, {NETWORK_ARRAY})", *USES)
def describe_velocity(
    velocity: np.ndarray, voxel: np.ndarray, blur: Filter, fresh: float, streaks: float, out: np.ndarray
) -> np.ndarray:
    """Write the network's context into `out`. Returns the roughness, in field voxels."""
    axes, slabs, rows, columns = velocity.shape
    roughness, told = np.empty_like(velocity), np.zeros((CONTEXT, rows * columns), np.float32)
    told[6], told[7] = fresh, streaks
    for z in range(slabs):
        for axis in range(axes):
            own, smooth = velocity[axis, z].ravel(), filtered(velocity[axis, z], blur).ravel()
            rough, size, first, second = (
                roughness[axis, z].ravel(),
                voxel[axis],
                told[3 - axes + axis],
                told[6 - axes + axis],
            )
            for i in range(len(own)):
                rough[i] = (own[i] - smooth[i]) / size
                first[i], second[i] = formulas.context(own[i] / size, rough[i])
        flat = out[z].ravel()
        for i in range(rows * columns):
            for channel in range(CONTEXT):
                flat[i * CONTEXT + channel] = narrow(told[channel, i])
    return roughness


@loop(f"{IMAGES}({NETWORK_ARRAY}, {IMAGE})", *USES)
def read_outputs(packed: np.ndarray, z_step: np.ndarray) -> np.ndarray:
    """(channel, slab, y, x), with the gates opened and the step along z made whole. In 2D, `z_step` is empty."""
    slabs, rows, columns, _ = packed.shape
    outputs = np.empty((OUTPUTS, slabs, rows, columns), np.float32)
    planes, source, steps = outputs.reshape(OUTPUTS, -1), packed.reshape(-1, OUTPUTS), z_step.ravel()
    for first in range(0, len(source), columns):
        for channel in range(OUTPUTS):
            row, stored = planes[channel, first:], source[first:].ravel()[channel:]
            for x in range(columns):
                row[x] = widen(stored[x * OUTPUTS])
    for channel in (formulas.SMOOTH, formulas.FORGET, formulas.INFLOW):
        for i in range(len(source)):
            planes[channel, i] = formulas.gate(planes[channel, i])
    for i in range(len(steps)):
        planes[formulas.STEP, i] += formulas.heeded(steps[i], planes[formulas.HEED, i])
    return outputs


@loop(f"{IMAGES}({IMAGES}, f4[::1], {IMAGES}, {IMAGES})", *USES)
def next_velocity(velocity: np.ndarray, voxel: np.ndarray, roughness: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    out, stretch, smooth = np.empty_like(velocity), outputs[formulas.STRETCH].ravel(), outputs[formulas.SMOOTH].ravel()
    for axis in range(len(velocity)):
        old, rough, new = velocity[axis].ravel(), roughness[axis].ravel(), out[axis].ravel()
        step, size = outputs[formulas.STEP + 3 - len(velocity) + axis].ravel(), voxel[axis]
        for i in range(len(new)):
            new[i] = formulas.next_velocity(old[i] / size, rough[i], step[i], stretch[i], smooth[i]) * size
    return out


@loop(f"{IMAGE}({IMAGE}, {IMAGE}, {IMAGE}, {IMAGES}, {FILTER})", *USES)
def next_correction(
    correction: np.ndarray, missing: np.ndarray, contrast: np.ndarray, outputs: np.ndarray, double: Filter
) -> np.ndarray:
    slabs, rows, columns = correction.shape
    out, detail = np.empty_like(correction), np.empty(columns, np.float32)
    for z in range(slabs):
        forget, inflow = filtered(outputs[formulas.FORGET, z], double), filtered(outputs[formulas.INFLOW, z], double)
        for y in range(rows):
            pair = outputs[formulas.DETAIL + 2 * (y % 2) :]
            for x in range(columns // 2):
                detail[2 * x], detail[2 * x + 1] = pair[0, z, y // 2, x], pair[1, z, y // 2, x]
            for x in range(columns):
                out[z, y, x] = formulas.next_correction(
                    correction[z, y, x], missing[z, y, x], contrast[z, y, x], forget[y, x], inflow[y, x], detail[x]
                )
    return out


@loop(f"{IMAGES}({IMAGES}, {NETWORK_ARRAY})", *USES)
def next_memory(memory: np.ndarray, notes: np.ndarray) -> np.ndarray:
    """Both have their channels last."""
    out = np.empty_like(memory)
    old, new, stored = memory.ravel(), out.ravel(), notes.ravel()
    share, news = np.empty_like(old), np.empty_like(old)
    for pixel in range(len(old) // MEMORY):
        for channel in range(MEMORY):
            share[pixel * MEMORY + channel] = widen(stored[2 * pixel * MEMORY + channel])
        for channel in range(MEMORY):
            news[pixel * MEMORY + channel] = widen(stored[(2 * pixel + 1) * MEMORY + channel])
    for i in range(len(old)):
        new[i] = formulas.next_memory(old[i], share[i], news[i])
    return out


@loop(f"f4({IMAGES}, {IMAGES}, {FILTER}, {IMAGES})", *USES)
def furthest(field: np.ndarray, before: np.ndarray, patches: Filter, tissue_mm: np.ndarray) -> float:
    squares = np.zeros_like(tissue_mm[0])
    for axis, z in np.ndindex(field.shape[:2]):
        change = filtered(field[axis, z] - before[axis, z], patches) * tissue_mm[axis, z]
        squares[z] += change * change
    return np.sqrt(squares.max())


@loop(f"{IMAGES}({IMAGE}, {IMAGE}, {FILTER}, {FILTER})", *USES)
def details(correction: np.ndarray, prior: np.ndarray, halve: Filter, backdrop: Filter) -> np.ndarray:
    """The evidence, but for its last channel: the energy of each image's detail, on the field's grid."""
    out = np.empty((3, len(prior), len(halve[0]), len(halve[1])), np.float32)
    for channel, image in enumerate((correction, prior)):
        for z in range(len(image)):
            coarse = filtered(image[z], halve)
            own, smooth, energy = coarse.ravel(), filtered(coarse, backdrop).ravel(), out[channel, z].ravel()
            for i in range(len(own)):
                energy[i] = (own[i] - smooth[i]) * (own[i] - smooth[i])
    return out
