// Runs in TensorBoard's page, before its own script: keeps it fresh, and explains an empty one.

const SETTINGS = '_tb_global_settings'; // where TensorBoard keeps what its settings dialog sets
const POLL_MS = 3000;
const HINT =
  'No logs yet. They appear here as the job writes them, with a SummaryWriter or to the folder ' +
  '$GPULAB_TENSORBOARD. To see logs in any other folder, run %board FOLDER in a notebook.';

/** Turns "Reload data" on, unless the user has turned it off. */
function reloadByDefault() {
  const saved = JSON.parse(localStorage.getItem(SETTINGS) ?? '{}');
  localStorage.setItem(SETTINGS, JSON.stringify({ autoReload: true, ...saved }));
}

function showHint() {
  const hint = document.createElement('p');
  hint.setAttribute('role', 'status');
  hint.textContent = HINT;
  hint.style.cssText =
    'position: fixed; inset: auto 0 0; z-index: 1000; margin: 0; padding: 12px 16px;' +
    'font: 14px Roboto, sans-serif; color: #fff; background: #425066';
  document.body.append(hint);
}

async function hasRuns(filter) {
  const runs = await (await fetch('data/runs')).json();
  return runs.some(run => filter.test(run));
}

/** TensorBoard would look again only after 30 seconds. An empty page has nothing to lose. */
async function awaitFirstRun(filter) {
  if (await hasRuns(filter)) {
    return;
  }
  for (let polls = 0; ; polls++) {
    await new Promise(resolve => setTimeout(resolve, POLL_MS));
    if (!document.hidden && (await hasRuns(filter).catch(() => false))) {
      location.reload();
      return;
    }
    if (polls === 0) {
      showHint(); // not at once, as logs that were just linked take a moment to load
    }
  }
}

reloadByDefault();
awaitFirstRun(new RegExp(new URLSearchParams(location.search).get('runFilter') ?? '', 'i'));
