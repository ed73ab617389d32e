// The way to the back end: a server on this machine, or Python in a worker. Either takes one request at a time.

function toServer() {
  return async (request) => {
    const reply = await fetch("answer", { method: "POST", headers: { "Content-Type": "application/json" }, body: request }).catch(() => null);
    if (!reply) throw new Error("exprgrad play has stopped. Start it again, and the page goes on.");
    if (!reply.ok) throw new Error(await reply.text());
    return reply.text();
  };
}

function toWorker() {
  let worker, started;
  const message = () => new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => (data.failure ? reject(new Error(data.failure)) : resolve(data));
    worker.onerror = () => reject(new Error("Python could not be loaded. Check the connection, and load the page again."));
  });

  async function start() {
    try {
      worker = new Worker(`runtime/worker.js?${SETTINGS.edition}`, { type: "module" });
    } catch {
      throw new Error("This page must come from a web host, not from a file or a sandboxed frame. To try the folder, run python -m http.server in it.");
    }
    tell("Starting Python …", Infinity);
    await message().finally(() => tell(""));
  }

  started = start();
  return async (request) => {
    await started;
    let timer;
    const tooSlow = new Promise((_, reject) => { timer = setTimeout(() => reject(new Error(SETTINGS.tooSlow)), 1000 * SETTINGS.seconds); });
    worker.postMessage(request);
    try {
      return await Promise.race([message(), tooSlow]);
    } catch (failure) {
      worker.terminate();
      started = start();
      throw failure;
    } finally {
      clearTimeout(timer);
    }
  };
}

function connect() {
  const send = SETTINGS.inBrowser ? toWorker() : toServer();
  let queue = Promise.resolve();
  /** `request` is called when its turn comes, so it asks about the newest state. */
  const ask = (request) => (queue = queue
    .then(() => send(JSON.stringify(request())))
    .then(JSON.parse, (failure) => ({ error: { message: failure.message } })));
  return { ask, allAnswered: () => queue.then(() => {}) };
}
