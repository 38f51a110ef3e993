import { LabIcon } from '@jupyterlab/ui-components';

function icon(name: string, path: string, size = 16): LabIcon {
  return new LabIcon({
    name: `gpulab:${name}`,
    svgstr:
      `<svg xmlns="http://www.w3.org/2000/svg" width="${size}" viewBox="0 0 24 24">` +
      `<path class="jp-icon3 jp-icon-selectable" fill="#616161" fill-rule="evenodd" d="${path}"/></svg>`
  });
}

const CHIP =
  'M4 4h3V1h2v3h2V1h2v3h2V1h2v3h3v3h3v2h-3v2h3v2h-3v2h3v2h-3v3h-3v3h-2v-3h-2v3h-2v-3H9v3H7v-3H4' +
  'v-3H1v-2h3v-2H1v-2h3V9H1V7h3zM6 6v12h12V6z';

export const chipIcon = icon('chip', `${CHIP}M9 9h6v6H9z`);
export const submitIcon = icon('submit', `${CHIP}M9.5 8l7 4-7 4z`);
export const boardIcon = icon(
  'board',
  'M2 3h2v16h18v2H2zM6.2 5.5l1.9-.7 2.7 6.9 3.4-1.2 2.7 3.5H22v2h-6.1l-2.4-3.1-3.9 1.4z'
);
