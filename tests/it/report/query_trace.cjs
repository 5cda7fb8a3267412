// Runs SQL on a trace with the WebAssembly build of Perfetto's trace processor.
// Usage: node query_trace.cjs FOLDER_WITH_ENGINE_BUNDLE TRACE SQL...
// Each query selects one text column. Every row is printed on a line.
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const [folder, trace, ...queries] = process.argv.slice(2);

function varint(number) {
  return number < 128 ? [number] : [128 | number % 128, ...varint(Math.floor(number / 128))];
}

function nested(field, bytes) {
  return Buffer.concat([Buffer.from([...varint(field * 8 + 2), ...varint(bytes.length)]), bytes]);
}

// The length-delimited values at a path of field numbers. The others are all varints.
function* find(bytes, [wanted, ...inner]) {
  let at = 0;
  const read = () => (bytes[at] < 128 ? bytes[at++] : bytes[at++] - 128 + 128 * read());
  while (at < bytes.length) {
    const [tag, number] = [read(), read()];
    if (tag % 8 !== 2) continue;
    const value = bytes.subarray(at, (at += number));
    if (tag >> 3 === wanted) yield* inner.length ? find(value, inner) : [value];
  }
}

// The bundle expects to be a web worker.
class XMLHttpRequest {
  open(_, name) {
    this.response = fs.readFileSync(path.join(folder, name));
  }
  send() {}
}
const worker = { XMLHttpRequest, WorkerGlobalScope: {}, location: { href: "" } };
Object.assign(worker, { self: worker, console, crypto, performance, setTimeout, TextDecoder });
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

let replies = [];
const port = { postMessage: (reply) => replies.push(Buffer.from(reply)) };
worker.onmessage({ data: port });

function call(method, argument = Buffer.alloc(0)) {
  const request = nested(1, Buffer.concat([Buffer.from([2 * 8, method]), argument]));
  replies = [];
  port.onmessage({ data: vm.runInContext("Uint8Array", worker).from(request) });
  const reply = Buffer.concat(replies);
  const errors = [[1, 5], [1, 201, 2], [1, 202, 1], [1, 203, 2]];
  for (const error of errors.flatMap((fields) => [...find(reply, fields)])) {
    if (error.length) throw new Error(error.toString());
  }
  return reply;
}

setImmediate(() => {
  const [APPEND, FINALIZE, QUERY] = [1, 2, 3];
  call(APPEND, nested(101, fs.readFileSync(trace)));
  call(FINALIZE);
  for (const query of queries) {
    const reply = call(QUERY, nested(103, nested(1, Buffer.from(query))));
    for (const cells of find(reply, [1, 203, 3, 5])) {
      process.stdout.write(cells.toString().replaceAll("\0", "\n"));
    }
  }
});
