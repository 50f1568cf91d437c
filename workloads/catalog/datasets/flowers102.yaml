title: Flowers-102
credit: Nilsback and Zisserman, 2008
classes: 102
sizes: {train: 4093, val: 1633, test: 2463}
images:
  layout: files
  get: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz
  archives: '102flowers\.tgz'
  mark: '(jpg|images|)/image_\d{5}\.jpg'
  download:
    url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz
    checksum: md5:52808999861908f626f3c1f4e79d11fa
    megabytes: 340
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/Flower102_concepts_gpt-4o_final.json
    sha256: cf7596603efc7a058fa7fbdbf71eb308877a3d3eb0fb0d10ba3d68418ee608ef
  class_list:
    path: data/classes_name/Flower102_classes.txt
    sha256: 55b9fce68bd47ca65d71aca82e6ebe1afd33059455f0acfc174e216fa73732e5
  splits:
    train:
      path: dataset/Flower102/splits/class2images_train.p
      sha256: 465772d38edbde0ecb8c66de49c26088ce77e743bfa7477ba22b97a2d44ae314
    val:
      path: dataset/Flower102/splits/class2images_val.p
      sha256: f446ffe8f6365e702fbe62ede23023a81e2255e290317eca6295dfc044580c90
    test:
      path: dataset/Flower102/splits/class2images_test.p
      sha256: 3cbb02e1e33c805fa263e434d0a2aa86bff8789c6674acfc37a1d555875c37cc
