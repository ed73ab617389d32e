// The step-through page: the player, with the script in #data, and a memory of where the reader was.

const script = JSON.parse($("data").textContent);
const PLACE = `exprgrad ${location.pathname} ${script.moments.length} ${document.title}`; // where a reload finds its step

/** A notebook's frame has none. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

actions.full = () => (document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen?.())?.catch(() => {});
KEYS.f = "full";
$("full").addEventListener("click", actions.full);
$("full").hidden = !document.fullscreenEnabled;
document.addEventListener("keydown", onKey);
document.querySelector("h1").classList.toggle("long", document.title.length > 90);
main.addEventListener("fitting", () => fitSpeech(moments.map((moment) => moment.sentence)));
main.addEventListener("shown", () => withStorage((storage) => storage.setItem(PLACE, JSON.stringify({ time, view: main.dataset.view }))));

const before = JSON.parse(withStorage((storage) => storage.getItem(PLACE)));
if (before) time = before.time;
load(script);
if (script.quiz) toggleQuiz();
setView(before?.view ?? script.view);
new ResizeObserver(fit).observe(document.body);
