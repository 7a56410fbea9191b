"""Stock Bigtable clients that talk to the sidecar at host:port. Nothing else changes in a service."""

import os
import warnings

import grpc
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigtable
from google.cloud.bigtable.data import BigtableDataClientAsync

# What the clients ask of a channel to Bigtable.
NO_SIZE_LIMITS = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]


def classic_client(project, sidecar, admin=False):
    os.environ["BIGTABLE_EMULATOR_HOST"] = sidecar  # the clients' switch for a plaintext connection
    return bigtable.Client(project=project, credentials=AnonymousCredentials(), admin=admin)


async def data_client(project, sidecar):
    os.environ["BIGTABLE_EMULATOR_HOST"] = sidecar
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Connecting to Bigtable emulator")
        client = BigtableDataClientAsync(
            project=project, credentials=AnonymousCredentials(), client_options={"api_endpoint": sidecar}
        )
    # The channels that it makes for an emulator refuse any row over 4 MiB.
    for i in range(client.transport.pool_size):
        channel = grpc.aio.insecure_channel(sidecar, options=NO_SIZE_LIMITS)
        await client.transport.replace_channel(i, swap_sleep=0, new_channel=channel)
    return client
