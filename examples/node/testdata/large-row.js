'use strict';

// Prints the size of the one cell of a row, as read through the sidecar.

const {connect} = require('../connect');

async function main() {
  const bigtable = connect('demo', process.argv[2]);
  const [row] = await bigtable.instance('demo').table('users_v1').row('acme#ann#large').get();
  console.log(row.data.d.c[0].value.length);
  await bigtable.close();
}

main();
