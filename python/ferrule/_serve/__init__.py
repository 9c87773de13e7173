"""A model server that speaks the Open Inference Protocol, as Triton does.

`http` and `grpc` decode requests for one `Service`, which admits them to its `Model`s. Each model
has a `Scheduler`, whose threads do the runs. All else happens on one event loop.
"""
