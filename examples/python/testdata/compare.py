"""Makes the same calls through a sidecar and on a plain table, and exits if an answer differs.

Each line of its input is "SIDECAR PLAIN ROUND". It prints how many answers it has compared.
"""

import asyncio
import datetime
import sys

import grpc
import grpc.experimental.aio


def allow(address):
    if not address.startswith("127.0.0.1:"):
        sys.exit(f"refused to contact {address}")


def audit(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        sys.exit(f"refused {event}: only gRPC may use the network")


def on_loopback(make_channel):
    def checked(target, *args, **kwargs):
        allow(target)
        return make_channel(target, *args, **kwargs)

    return checked


# gRPC's sockets are not Python's, so its channels are checked where they are made.
sys.addaudithook(audit)
for module in (grpc, grpc.aio, grpc.experimental.aio):
    module.insecure_channel = on_loopback(module.insecure_channel)
    module.secure_channel = on_loopback(module.secure_channel)

from google.api_core.exceptions import GoogleAPICallError
from google.cloud.bigtable import column_family, data, row_filters
from google.cloud.bigtable.data import read_modify_write_rules
from google.cloud.bigtable.data import row_filters as data_filters

import connect

TABLE = "users_v1"
TENANTS = ("acme", "globex")
STAMP = datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone.utc)
LARGE = b"x" * (5 << 20)


def outcome(call):
    try:
        return call()
    except GoogleAPICallError as error:
        return error.grpc_status_code.name


def expect(name, got, want):
    """Keeps two failures from passing for agreement."""
    if got != want:
        sys.exit(f"{name} gave {got!r:.300}, want {want!r:.300}")
    return name, got


def admin_answers(instance, table):
    """What an application does when it starts."""
    two_versions = column_family.MaxVersionsGCRule(2)
    yield expect("instance exists", instance.exists(), True)
    yield "clusters", [cluster.cluster_id for cluster in instance.list_clusters()[0]]
    yield expect("table exists", table.exists(), True)
    yield expect("tables", [t.table_id for t in instance.list_tables()], [TABLE])
    yield "families", {name: f.to_pb() for name, f in table.list_column_families().items()}
    yield "cluster states", {name: s.replication_state for name, s in table.get_cluster_states().items()}
    yield expect("create the table", outcome(table.create), "ALREADY_EXISTS")
    yield expect("create a family", outcome(table.column_family("d", two_versions).create), "ALREADY_EXISTS")
    yield expect("set the same rule", outcome(table.column_family("d", two_versions).update), None)
    yield expect("set a rule of no family", outcome(table.column_family("x", two_versions).update), "NOT_FOUND")
    yield "policy", table.set_iam_policy(table.get_iam_policy()).bindings
    yield "permissions", table.test_iam_permissions(["bigtable.tables.readRows"])
    yield "instance permissions", instance.test_iam_permissions(["bigtable.tables.list"])

    api = instance._client.table_admin_client
    token = api.generate_consistency_token(name=table.name).consistency_token
    yield expect("consistent", api.check_consistency(name=table.name, consistency_token=token).consistent, True)

    other = instance.table("other")
    other.create()
    update = api.update_table(
        table={"name": other.name, "deletion_protection": False}, update_mask={"paths": ["deletion_protection"]}
    )
    yield expect("operation", api.transport.operations_client.get_operation(update.operation.name).done, True)
    other.delete()


def classic_answers(table, round_id):
    def dump(**query):
        rows = table.read_rows(filter_=row_filters.CellsColumnLimitFilter(1), **query)
        return [(r.row_key, {column: cells[0].value for column, cells in r.to_dict().items()}) for r in rows]

    for tenant in TENANTS:
        rows = [table.direct_row(f"{tenant}#{user}#{round_id}") for user in ("ann", "bob", "gone")]
        for row in rows:
            row.set_cell("d", "c", round_id.encode(), timestamp=STAMP)
        yield expect("bulk write", [result.code for result in table.mutate_rows(rows)], [0, 0, 0])
        counter = table.append_row(f"{tenant}#ann#count")
        counter.increment_cell_value("e", "n", 1)
        yield "increment", counter.commit()["e"][b"n"][0][0]
        check = table.conditional_row(f"{tenant}#bob#{round_id}", row_filters.ValueRegexFilter(round_id.encode()))
        check.set_cell("d", "seen", b"1", timestamp=STAMP, state=True)
        yield expect("conditional write", check.commit(), True)
        table.drop_by_prefix(f"{tenant}#gone#".encode())
        yield expect("dropped row", table.read_row(f"{tenant}#gone#{round_id}"), None)
    yield "scan", dump()
    yield "range", dump(start_key=b"acme#bob", end_key=b"globex#bob", limit=5)
    if round_id in ("3", "7"):
        table.truncate()
        yield expect("scan after truncate", dump(), [])


async def data_answers(table, round_id):
    answers = []
    stamp = int(STAMP.timestamp()) * 1_000_000
    for tenant in TENANTS:
        key = f"{tenant}#cy#{round_id}"
        await table.mutate_row(key, data.SetCell("d", "c", b"one", stamp))
        await table.bulk_mutate_rows([data.RowMutationEntry(key + "b", data.SetCell("d", "c", b"two", stamp))])
        matched = await table.check_and_mutate_row(
            key + "b", data_filters.ValueRegexFilter(b"two"), true_case_mutations=data.DeleteAllFromRow()
        )
        answers.append(expect("data: conditional write", matched, True))
        counter = await table.read_modify_write_row(key, read_modify_write_rules.IncrementRule("e", "n", 2))
        answers.append(expect("data: increment", int(counter[0]), 2))
        answers.append(expect("data: deleted row", await table.row_exists(key + "b"), False))
    rows = await table.read_rows(data.ReadRowsQuery(row_filter=data_filters.FamilyNameRegexFilter("d")))
    answers.append(("data: scan", [(r.row_key, [(c.qualifier, c.timestamp_micros, c.value) for c in r]) for r in rows]))
    return answers


async def large_row_answers(classic, table):
    key = "acme#large#1"
    await table.mutate_row(key, data.SetCell("d", "c", LARGE, 1000))
    answers = [
        expect("data: large row", (await table.read_row(key))[0].value == LARGE, True),
        expect("large row", classic.read_row(key).cell_value("d", b"c") == LARGE, True),
    ]
    await table.mutate_row(key, data.DeleteAllFromRow())
    return answers


async def answers_of(address, round_id):
    instance = connect.classic_client("demo", address, admin=True).instance("demo")
    classic = instance.table(TABLE)
    answers = [*admin_answers(instance, classic), *classic_answers(classic, round_id)]
    async with await connect.data_client("demo", address) as client:
        table = client.get_table("demo", TABLE)
        answers += await data_answers(table, round_id)
        if round_id in ("0", "7"):
            answers += await large_row_answers(classic, table)
    return answers


async def main():
    for line in sys.stdin:
        sidecar, plain, round_id = line.split()
        wanted = await answers_of(plain, round_id)
        for (name, got), (_, want) in zip(await answers_of(sidecar, round_id), wanted, strict=True):
            expect(name, got, want)
        print(len(wanted), flush=True)


asyncio.run(main())
