import swc from 'unplugin-swc';

export default {
  plugins: [swc.vite({ module: { type: 'es6' } })],
  test: { globals: true, include: ['src/*.spec.ts'] },
};
