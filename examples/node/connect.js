'use strict';

// The sidecar holds the credentials, so this process needs none, and no metadata server.
process.env.METADATA_SERVER_DETECTION = 'none';

const {Bigtable} = require('@google-cloud/bigtable');
const {PassThroughClient} = require('google-auth-library');

// connect returns a stock client that talks to the sidecar at host:port. This is all that changes in
// a service: its queries stay as they are.
exports.connect = (projectId, sidecar) => {
  process.env.BIGTABLE_EMULATOR_HOST = sidecar; // the client's switch for a plaintext connection
  return new Bigtable({projectId, metricsEnabled: false, authClient: new PassThroughClient()});
};
