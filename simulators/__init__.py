"""Scanners in software: a subject under a radial sampler gives a scan, as arrays or as timed MRD messages.

scan = PhantomScan(slices=16, duration=10)        # simulators.phantom; or simulators.sources.open_source
kspace, trajectory = scan.frame(0)                # for Tracker, with scan.image(), .mask() and .coil_maps
scan.truth(scan.sampler.frame_times_s)            # the tumour's centre in LPS
with ScannerEnd("tcp://127.0.0.1:0") as scanner:  # ksregnet_core.formats.zeromq; see scanner.address
    publish(scan_messages(scan), scanner)         # simulators.scanner, simulators.messages
"""
