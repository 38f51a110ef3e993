// The live views of GPUs and of the cluster. Plain DOM, so that the widget and the Lab extension
// share them. Text only ever enters through text nodes.

const METRICS = {
  utilisation: { label: 'Utilisation', unit: '%', top: () => 100 },
  memory: { label: 'Memory', unit: '%', top: gpu => gpu.memory_total },
  temperature: { label: 'Temperature', unit: '°C', top: () => 100 }
};

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className && `gpulab-${className}`;
  made.append(...children.filter(child => child !== null));
  return made;
}

// Python rounds a tie to the even digit, and toFixed rounds it up.
const ONE_DECIMAL = new Intl.NumberFormat('en-US', {
  maximumFractionDigits: 1,
  roundingMode: 'halfEven',
  useGrouping: false
});

/** As `format_size` in resources.py. tests/shared_rules.json holds the two to the same words. */
export function formatSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const unit = ['B', 'KiB', 'MiB', 'GiB', 'TiB'][power];
  return `${ONE_DECIMAL.format(bytes / 1024 ** power)} ${unit}`;
}

/** The two largest units, as in `1h 5m`. As `format_duration` in resources.py. */
export function formatDuration(seconds) {
  let left = Math.floor(seconds);
  const parts = [];
  for (const [unit, size] of Object.entries({ d: 86400, h: 3600, m: 60, s: 1 })) {
    const count = Math.floor(left / size);
    left %= size;
    if (count || parts.length) {
      parts.push(count ? `${count}${unit}` : '');
    }
  }
  return parts.slice(0, 2).join(' ').trim() || '0s';
}

function describe(gpu, metric) {
  if (gpu.lost || gpu[metric] === null) {
    return gpu.lost ? 'lost' : 'n/a';
  }
  return metric === 'memory'
    ? `${formatSize(gpu.memory)} / ${formatSize(gpu.memory_total)}`
    : `${Math.round(gpu[metric])}${metric === 'temperature' ? ' ' : ''}${METRICS[metric].unit}`;
}

function bar(percent, label) {
  const fill = element('div', 'fill');
  fill.style.width = `${Math.min(percent ?? 0, 100)}%`;
  const track = element('div', 'track', fill);
  track.setAttribute('role', 'meter');
  track.setAttribute('aria-label', label);
  if (percent !== null) {
    track.setAttribute('aria-valuenow', Math.round(percent));
  }
  return track;
}

/** Means as a line, over a band up to the peaks. A missing reading leaves a gap. */
export function chart(times, series, top, label) {
  const svg = document.createElementNS('http://www.w3.org/2000/svg', 'svg');
  svg.setAttribute('class', 'gpulab-chart');
  svg.setAttribute('viewBox', '0 0 100 30');
  svg.setAttribute('preserveAspectRatio', 'none');
  svg.setAttribute('role', 'img');
  svg.setAttribute('aria-label', label);
  const span = times[times.length - 1] - times[0] || 1;
  const x = n => (((times[n] - times[0]) / span) * 100).toFixed(2);
  const y = value => (29 - Math.min(value / top, 1) * 28).toFixed(2);
  for (const [key, values] of Object.entries(series)) {
    const has = n => top && (values[n] ?? null) !== null;
    const steps = values.map((value, n) => {
      if (!has(n)) {
        return '';
      }
      const point = `${x(n)} ${y(value)}`;
      return key === 'mean'
        ? `${has(n - 1) ? 'L' : 'M'}${point}`
        : `${has(n - 1) ? '' : `M${x(n)} 30`}L${point}${has(n + 1) ? '' : 'V30Z'}`;
    });
    const path = document.createElementNS(svg.namespaceURI, 'path');
    path.setAttribute('class', `gpulab-${key}`);
    path.setAttribute('d', steps.join(''));
    svg.append(path);
  }
  return svg;
}

/** Once a node's readings are past, it has no bars, and its figures are for the whole run. */
function gpuRow(node, number, choice, t) {
  const overall = node.overall?.gpus[number];
  const gpu = overall ? { ...node.gpus[number], ...overall, lost: false } : node.gpus[number];
  const kind = metric => (overall && gpu[metric] !== null ? `${t(metric === 'utilisation' ? 'mean' : 'peak')} ` : '');
  const figure = metric => kind(metric) + describe(gpu, metric);
  const { label, top } = METRICS[choice.metric];
  const value = gpu[choice.metric];
  const percent = value === null || !top(gpu) ? null : (100 * value) / top(gpu);
  const name = `GPU ${number} ${t(label)}`;
  const history = node.history;
  const row = element(
    'div',
    'gpu',
    element('span', 'number', `GPU ${number}`),
    overall ? null : bar(percent, name),
    element('span', 'value', figure(choice.metric)),
    history ? chart(history.time, history.gpus[number][choice.metric], top(gpu), name) : null
  );
  row.title = [
    gpu.name,
    ...Object.keys(METRICS).map(metric => `${t(METRICS[metric].label)}: ${figure(metric)}`),
    `${t('Power')}: ${gpu.power === null ? 'n/a' : `${kind('power')}${Math.round(gpu.power)} W`}`,
    ...(overall ? [] : [`${t('Processes')}: ${gpu.processes?.map(each => each.pid).join(', ') ?? 'n/a'}`])
  ].join('\n');
  row.classList.toggle('gpulab-past', !!overall);
  row.classList.toggle('gpulab-stale', node.stale);
  if (choice.low > 0 || choice.high < 100) {
    const inside = percent !== null && percent >= choice.low && percent <= choice.high;
    row.classList.add(inside ? 'gpulab-inside' : 'gpulab-outside');
  }
  return row;
}

function nodeBox(node, choice, t) {
  const title = node.node + (node.task === undefined ? '' : ` · ${t('task')} ${node.task}`);
  const { cpu, ram } = node.overall ?? node;
  const [mean, peak] = node.overall ? [`${t('mean')} `, `${t('peak')} `] : ['', ''];
  const cores = cpu === null ? '' : `${mean}${cpu.toFixed(1)} ${t('cores')} · `;
  const models = [...new Set(node.gpus.map(gpu => gpu.name))].join(', ');
  const facts = [models, `${cores}${peak}${formatSize(ram)} RAM`].filter(Boolean).join(' · ');
  return element(
    'div',
    'node',
    element('div', 'head', element('b', '', title), element('span', 'muted', facts)),
    ...node.gpus.map((_, number) => gpuRow(node, number, choice, t))
  );
}

function partitionBox(partition, t) {
  const row = (label, tally, words = String) =>
    element(
      'div',
      'share',
      element('span', 'number', label),
      bar((100 * (tally.total - tally.free)) / (tally.total || 1), `${label} ${t('in use')}`),
      element('span', 'value', `${words(tally.free)} / ${words(tally.total)} ${t('free')}`)
    );
  const count = (state, word) =>
    `${partition.jobs[state]} ${t(word)}` +
    (partition.my_jobs[state] ? ` (${partition.my_jobs[state]} ${t('yours')})` : '');
  const facts = [
    partition.default && t('default'),
    partition.seconds && `${t('up to')} ${formatDuration(partition.seconds)}`,
    count('running', 'running'),
    count('pending', 'waiting')
  ];
  return element(
    'div',
    'node',
    element('div', 'head', element('b', '', partition.name), element('span', 'muted', facts.filter(Boolean).join(' · '))),
    ...Object.entries(partition.gpus).map(([kind, tally]) => row(kind || 'GPUs', tally)),
    partition.shards?.total ? row(t('Shards'), partition.shards) : null,
    row('CPUs', partition.cpus),
    row(t('Memory'), partition.memory, formatSize),
    ...(partition.notes ?? []).map(note => element('div', 'muted', note))
  );
}

function controls(choice, redraw, t) {
  const unit = element('span', '', '%');
  const buttons = Object.entries(METRICS).map(([metric, { label }]) => {
    const button = element('button', 'choice', t(label));
    button.setAttribute('aria-pressed', metric === choice.metric);
    button.onclick = () => {
      choice.metric = metric;
      unit.textContent = METRICS[metric].unit;
      buttons.forEach(each => each.setAttribute('aria-pressed', each === button));
      redraw();
    };
    return button;
  });
  const limit = (key, label, blank) => {
    const input = element('input', 'limit');
    Object.assign(input, { type: 'number', min: 0, max: 100, value: choice[key] });
    input.setAttribute('aria-label', t(label));
    input.oninput = () => {
      choice[key] = input.value === '' ? blank : Number(input.value);
      redraw();
    };
    return input;
  };
  const range = [t('Highlight'), limit('low', 'Highlight from', 0), '–', limit('high', 'Highlight to', 100), unit];
  return element('div', 'controls', element('span', '', ...buttons), element('span', 'range', ...range));
}

/** The controls are made once, so that an update never takes the focus from them. */
export function createView(host, t = text => text) {
  const choice = { metric: 'utilisation', low: 0, high: 100 };
  const [title, boxes, notes] = [element('b', ''), element('div', 'boxes'), element('div', 'notes')];
  const age = element('span', 'muted');
  let data = null;
  const redraw = () => {
    const nodes = data.nodes ?? [];
    const farHost = data.backend?.match(/^ssh:(.*)/)?.[1];
    title.textContent = data.title ?? farHost ?? t(data.backend === 'slurm' ? 'Cluster' : 'This machine');
    age.hidden = data.backend === 'local' || data.age === undefined;
    age.textContent = age.hidden ? '' : `${t('as of')} ${formatDuration(data.age)} ${t('ago')}`;
    toolbar.hidden = !nodes.some(node => node.gpus.length);
    boxes.replaceChildren(
      ...nodes.map(node => nodeBox(node, choice, t)),
      ...(data.partitions ?? []).map(partition => partitionBox(partition, t))
    );
    notes.replaceChildren(...(data.notes ?? []).map(note => element('div', '', note)));
  };
  const toolbar = controls(choice, redraw, t);
  host.replaceChildren(element('div', 'view', element('div', 'head', title, age, toolbar), boxes, notes));
  return {
    update(next) {
      data = next;
      redraw();
    }
  };
}
