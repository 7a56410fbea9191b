'use strict';

// Preloaded by the tests. It ends the process before it can look up or connect to any other host.

const dns = require('node:dns');
const net = require('node:net');

function allow(host) {
  if (host !== '127.0.0.1') {
    console.error(`refused to contact ${host}`);
    process.exit(70);
  }
}

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...args) {
  const [first, second] = Array.isArray(args[0]) ? args[0] : args;
  allow(typeof first === 'object' ? first.host : second);
  return connect.apply(this, args);
};

for (const api of [dns, dns.promises, dns.Resolver.prototype, dns.promises.Resolver.prototype]) {
  for (const name of Object.getOwnPropertyNames(api).filter(name => /^(lookup|resolve)/.test(name))) {
    const original = api[name];
    api[name] = function (host, ...rest) {
      allow(host);
      return original.call(this, host, ...rest);
    };
  }
}
