'use strict';

// A service that writes and reads its table in rounds, and checks every answer against what it wrote.
// It prints a line after each round, and stops when its input ends.
//
//   node service.js 127.0.0.1:8086

const assert = require('node:assert/strict');
const {connect} = require('./connect');

const tenants = ['acme', 'globex'];
const users = ['ann', 'bob', 'cy'];
const stamp = new Date(1000);

const bigtable = connect('demo', process.argv[2]);
const table = bigtable.instance('demo').table('users_v1');
const written = new Map(); // the value of d:plan in each row

async function write(tenant, round) {
  const entries = users.map(user => ({
    key: `${tenant}#${user}#${round % 4}`,
    data: {d: {plan: {value: `plan ${round}`, timestamp: stamp}}},
  }));
  await table.insert(entries);
  entries.forEach(({key}) => written.set(key, `plan ${round}`));

  const gone = `${tenant}#bob#${(round + 2) % 4}`;
  await table.row(gone).delete();
  written.delete(gone);

  const key = entries[0].key;
  const upgrade = {onMatch: [{method: 'insert', data: {d: {plan: {value: 'upgraded', timestamp: stamp}}}}]};
  for (const expected of [true, false]) {
    const [matched] = await table.row(key).filter({value: `plan ${round}`}, upgrade);
    assert.equal(matched, expected);
  }
  written.set(key, 'upgraded');

  const [visits] = await table.row(`${tenant}#ann#visits`).increment('e:count', 1);
  assert.equal(visits, round);
}

async function expectRows(query, wanted) {
  const [rows] = await table.getRows({...query, filter: [{family: 'd'}, {column: {cellLimit: 1}}]});
  const keys = [...written.keys()].sort().filter(wanted).slice(0, query.limit);
  assert.deepEqual(rows.map(row => [row.id, row.data.d.plan[0].value]), keys.map(key => [key, written.get(key)]));
}

async function read() {
  const some = ['globex#cy#1', 'acme#ann#1', 'acme#nobody#1'];
  await expectRows({}, () => true);
  await expectRows({prefix: 'acme#bob#'}, key => key.startsWith('acme#bob#'));
  await expectRows({start: 'acme#cy#', end: 'globex#bob#', limit: 5}, key => key >= 'acme#cy#' && key <= 'globex#bob#');
  await expectRows({keys: some}, key => some.includes(key));
  const [samples] = await table.sampleRowKeys();
  assert.ok(samples.length > 0);
}

async function main() {
  let running = true;
  process.stdin.on('end', () => (running = false)).resume();
  for (let round = 1; running; round++) {
    for (const tenant of tenants) {
      await write(tenant, round);
    }
    await read();
    console.log(`round ${round}`);
    await new Promise(resolve => setTimeout(resolve, 50));
  }
  await bigtable.close();
}

main().catch(err => {
  console.error(err);
  process.exit(1);
});
